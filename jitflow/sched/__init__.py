"""The executor: edge tables, the drain and its asyncio driver."""
