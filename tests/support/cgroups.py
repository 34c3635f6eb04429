"""Stand-ins for /proc and for the control groups' file systems, in a folder."""

from jitflow import cgroup

MB = 1 << 20


def mock_cgroups(monkeypatch, folder, membership, mounts, files, swap_mb=0):
    """`mounts` are (root, folder's name, file system, options), and `files` maps paths in `folder` to contents."""
    lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
    for root, name, file_system, options in mounts:
        mount = str(folder / name).replace(" ", r"\040")
        lines.append(f"30 22 0:26 {root} {mount} rw,nosuid shared:4 - {file_system} cgroup {options}")
    proc = {
        "proc/self/cgroup": membership,
        "proc/self/mountinfo": "\n".join(lines),
        "proc/meminfo": f"MemTotal:  8000000 kB\nSwapTotal:  {swap_mb << 10} kB",
    }
    for path, content in (proc | files).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"{content}\n")
    monkeypatch.setattr(cgroup, "PROC", folder / "proc")


def mock_v2(monkeypatch, folder, files, **options):
    """The process is in `cg/pod/app`."""
    mock_cgroups(monkeypatch, folder, "0::/pod/app", [("/", "cg", "cgroup2", "rw")], files, **options)


def mock_v1(monkeypatch, folder, files, **options):
    """The process is in `cpu/pod/app` and `memory/pod/app`. An empty v2 tree is mounted too, as systemd does."""
    membership = "5:cpuset:/other\n4:memory:/pod/app\n3:cpu,cpuacct:/pod/app\n0::/pod/app"
    mounts = [
        ("/", "unified", "cgroup2", "rw"),
        ("/", "cpuset", "cgroup", "rw,cpuset"),
        ("/", "cpu", "cgroup", "rw,cpu,cpuacct"),
        ("/", "memory", "cgroup", "rw,memory"),
    ]
    mock_cgroups(monkeypatch, folder, membership, mounts, files, **options)
