"""Images: `[height, width, channels]`, or a batch. Colours are floats from 0 to 1, or integers over their range."""

# ruff: noqa: I001
from jitflow.build.domains.boxes import (
    combined_non_max_suppression, non_max_suppression, non_max_suppression_with_scores,
)  # fmt: skip
from jitflow.build.domains.colours import (
    adjust_brightness, adjust_contrast, adjust_hue, adjust_saturation, convert_image_dtype, grayscale_to_rgb,
    hsv_to_rgb, per_image_standardization, psnr, rgb_to_grayscale, rgb_to_hsv,
)  # fmt: skip
from jitflow.build.domains.image import (
    central_crop, crop_and_resize, crop_to_bounding_box, extract_patches, flip_left_right, flip_up_down,
    pad_to_bounding_box, random_crop, random_flip_left_right, resize, resize_with_crop_or_pad, resize_with_pad, rot90,
    transpose,
)  # fmt: skip
from jitflow.build.domains.io import decode_bmp, decode_gif, decode_image, decode_jpeg, decode_png

__all__ = [
    "adjust_brightness", "adjust_contrast", "adjust_hue", "adjust_saturation", "central_crop",
    "combined_non_max_suppression", "convert_image_dtype", "crop_and_resize", "crop_to_bounding_box", "decode_bmp",
    "decode_gif", "decode_image", "decode_jpeg", "decode_png", "extract_patches", "flip_left_right", "flip_up_down",
    "grayscale_to_rgb", "hsv_to_rgb", "non_max_suppression", "non_max_suppression_with_scores", "pad_to_bounding_box",
    "per_image_standardization", "psnr", "random_crop", "random_flip_left_right", "resize", "resize_with_crop_or_pad",
    "resize_with_pad", "rgb_to_grayscale", "rgb_to_hsv", "rot90", "transpose",
]  # fmt: skip
