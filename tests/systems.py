"""Runs commands on the other systems that scripts/install-systems unpacks. None of them has a network."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from harness import ENVIRONMENT, PYTHON, ROOT, run

TARGET = ROOT / "target"
# Emulation is some tens of times slower than this machine.
GUEST_TIMEOUT = 1800
# The guest sees this machine's files, and what it writes stays in its memory.
INIT = """#!/busybox sh
set -e
for module in $(/busybox cat /modules/order); do /busybox insmod /modules/$module; done
/busybox mkdir /host
/busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
/busybox mount -t proc none /host/proc
/busybox mount -t sysfs none /host/sys
/busybox mount -t devtmpfs none /host/dev
/busybox mount -t tmpfs none /host/run
/busybox ln -s /proc/self/fd /host/dev/fd
exec /busybox switch_root /host /bin/sh -c {command}
"""


def installed(path):
    """Its real path, which is the same in a guest."""
    if not path.exists():
        outcome = pytest.fail if "GPULEAK_TEST_FULL" in os.environ else pytest.skip
        outcome(f"{path.relative_to(ROOT)} is missing; scripts/install-systems unpacks it")
    return path.resolve()


def pytest_command(*tests):
    """Runs tests so that `passed_in` can read their outcomes."""
    options = ["-q", "-o", "addopts=", "-p", "no:cacheprovider", "--color=no", "-rps", "--durations=0"]
    return ["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", PYTHON, "-m", "pytest", *options, *tests]


def passed_in(output):
    return set(re.findall(r"^PASSED (.*?)\s*$", output, re.MULTILINE))


def pack_initramfs(folder, kernel, command):
    files = folder / "initramfs"
    shutil.copytree(kernel, files, ignore=shutil.ignore_patterns("vmlinuz"))
    variables = [f"PATH={ENVIRONMENT['PATH']}", "TMPDIR=/run", "HOME=/run", "PYTHONDONTWRITEBYTECODE=1"]
    inside = shlex.join(["env", f"--chdir={ROOT}", *variables, *map(str, command)])
    # A pipe, so that the console's terminal is not the command's.
    inside += f" </dev/null 2>&1 | cat; {shlex.quote(str(kernel / 'busybox'))} poweroff -f"
    (files / "init").write_text(INIT.format(command=shlex.quote(inside)))
    (files / "init").chmod(0o755)
    names = "\n".join(str(path.relative_to(files)) for path in sorted(files.rglob("*")))
    archive = folder / "initramfs.cpio"
    run(kernel / "busybox", "cpio", "-o", "-H", "newc", "-F", archive, input=names, cwd=files, check=True)
    return archive


def run_on_kernel(folder, series, *command):
    """What a command prints as root on one of Debian's kernels, under QEMU's software emulation."""
    kernel = installed(TARGET / "kernels" / series / "vmlinuz").parent
    qemu = installed(TARGET / "qemu/unpacked").parent
    libraries = qemu / "usr/lib/x86_64-linux-gnu"
    result = run(
        qemu / "usr/bin/qemu-system-x86_64",
        *["-L", qemu / "usr/share/qemu", "-L", qemu / "usr/share/seabios"],
        *["-accel", "tcg", "-cpu", "Nehalem", "-m", "4G", "-no-reboot"],
        *["-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio"],
        *["-virtfs", "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap"],
        *["-kernel", kernel / "vmlinuz", "-initrd", pack_initramfs(folder, kernel, command)],
        *["-append", "console=ttyS0 quiet panic=-1 mitigations=off"],
        env={
            "LD_LIBRARY_PATH": f"{libraries}:{qemu}/lib/x86_64-linux-gnu",
            "QEMU_MODULE_DIR": str(libraries / "qemu"),
        },
        stdin=subprocess.DEVNULL,
        timeout=GUEST_TIMEOUT,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_in_gvisor(folder, *command):
    """Runs a command as root. It sees this machine's files, and what it writes stays in its memory."""
    if os.geteuid() != 0:
        pytest.skip("runsc needs root")
    runsc = [
        installed(TARGET / "gvisor/runsc"),
        f"--root={folder}/runsc",
        "--network=none",
        "--ignore-cgroups",
    ]
    return run(*runsc, "do", *command, cwd=folder, stdin=subprocess.DEVNULL, timeout=GUEST_TIMEOUT)
