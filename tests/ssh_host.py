"""A real sshd in namespaces of its own, and an `ssh` that reaches it from another network namespace. Needs root.

The host cannot see the folder that it is told to hide, and only the host can see its users' homes.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from helpers import role_of, until

ADDRESS, LAPTOP = "10.78.0.1", "10.78.0.2"  # they exist only inside these namespaces
SHELLS = {"root": "/bin/bash", "fishy": "/usr/bin/fish", "seashell": "/usr/bin/tcsh", "switcher": "/bin/bash"}
SHELLS["careful"] = "/bin/sh"  # who must also give the password
PASSWORD = "123456"
SSHD = "/usr/sbin/sshd"

_BOOT = """
set -e
mount -t tmpfs none /run; mkdir /run/sshd
mount -t tmpfs none {hidden}
{own_homes}
mount --bind {top}/passwd /etc/passwd
for user in {users}; do cp -r {top}/skeleton {top}/homes/$user; done
echo 'exec fish -l' >{top}/homes/switcher/.bash_profile
{sshd} -D -E {top}/sshd.log -f {top}/sshd_config &
wait
"""
_SERVER = """
HostKey {top}/host_key
AuthorizedKeysFile {top}/key.pub
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
KbdInteractiveAuthentication no
Banner {top}/banner
PermitRootLogin yes
Match User careful
  PasswordAuthentication yes
  AuthenticationMethods publickey,password
"""
_CLIENT = """
Host gpubox
  HostName {address}
Host *
  IdentityFile {top}/key
  IdentitiesOnly yes
  UserKnownHostsFile {top}/known_hosts
"""


def is_possible():
    return os.geteuid() == 0 and all(map(shutil.which, [SSHD, "ssh", "nsenter", "fish", "tcsh"]))


def _run(*command):
    path = f"{os.environ['PATH']}:/usr/sbin"
    command = list(map(str, command))
    return subprocess.run(command, check=True, capture_output=True, text=True, env={"PATH": path}).stdout


class SshHost:
    def __init__(self, top, laptop, init):
        self.top, self._laptop, self._init = top, laptop, init
        self.options = ["-F", str(top / "config")]
        self.programs = str(top / "bin")  # for the front of PATH

    def pool(self, **settings):
        return {"engine": "local", "host": "gpubox", "python": sys.executable, "ssh_options": self.options, **settings}

    def run(self, script):
        """Run a shell script on the host, not over the link."""
        return _run("nsenter", "--all", "-t", self._init, "sh", "-c", script)

    def path(self, name, user="root"):
        """Return a way for the test to reach a path in a user's home."""
        return Path(f"/proc/{self._init}/root{self.top}/homes/{user}", name)

    def cut(self):
        self.run(f"ip addr del {ADDRESS}/24 dev to-laptop")
        self._forget_neighbours()

    def mend(self):
        self.run(f"ip addr replace {ADDRESS}/24 dev to-laptop")
        self._forget_neighbours()

    def _forget_neighbours(self):
        _run("nsenter", "--net", "-t", self._laptop, "ip", "neighbour", "flush", "all")

    def hang_up(self):
        """End the laptop's ssh processes, as a restart would."""
        import psutil

        network = os.readlink(f"/proc/{self._laptop}/ns/net")
        for process in psutil.process_iter(["name"]):
            with contextlib.suppress(OSError, psutil.Error):
                if process.pid != self._laptop and os.readlink(f"/proc/{process.pid}/ns/net") == network:
                    process.terminate()

    def traffic(self):
        """Return the bytes that the laptop has sent and received."""
        line = next(one for one in Path(f"/proc/{self._laptop}/net/dev").read_text().splitlines() if "to-host" in one)
        counts = line.partition(":")[2].split()
        return int(counts[8]), int(counts[0])

    def listening_on_laptop(self):
        return _run("nsenter", "--net", "-t", self._laptop, "ss", "-Hltun")

    def processes(self, role):
        import psutil

        def is_server(process):  # whose command line has only the code that reads the rest from the link
            with contextlib.suppress(psutil.Error):
                return "os.dup2(3, 0)" in " ".join(process.cmdline())

        chosen = is_server if role == "host server" else lambda process: role_of(process) == role
        return list(filter(chosen, psutil.Process(self._init).children(recursive=True)))

    def kill_supervisors(self):
        for process in self.processes("supervisor"):
            process.kill()

    def logins(self):
        return (self.top / "sshd.log").read_text().count("Accepted publickey")


def _write_files(top, profile):
    for name in ("host_key", "key"):
        _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", top / name)
    others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith("root:")]
    hashed = _run("openssl", "passwd", "-6", PASSWORD).strip()
    users = [f"{user}:{hashed}:0:0::{top}/homes/{user}:{shell}" for user, shell in SHELLS.items()]
    banner = "echo Welcome to the lab; echo 'Mind the quota' >/dev/stderr\n"
    files = {
        "passwd": "\n".join([*users, *others, ""]),
        "banner": "Authorized use only.\n",
        "sshd_config": _SERVER.format(top=top),
        "config": _CLIENT.format(top=top, address=ADDRESS),
        "known_hosts": f"{ADDRESS} {(top / 'host_key.pub').read_text()}",
        "skeleton/.bashrc": "printf 'no newline after this'\n",
        "skeleton/.bash_profile": f"{banner}export FROM_LOGIN=bash\nmodule() {{ echo loaded $2; }}\n"
        f"export -f module\n{profile}\n",
        "skeleton/.cshrc": "echo Welcome\nsetenv FROM_LOGIN tcsh\n",
        "skeleton/.config/fish/config.fish": "echo Welcome\nset -x FROM_LOGIN fish\n",
    }
    for name, text in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)
    for name in ("homes", "bin"):
        (top / name).mkdir()


@contextlib.contextmanager
def running(hidden, beside_cluster=False, profile=""):
    """Start the host. `beside_cluster` keeps it in this network, with homes that a cluster's nodes can see."""
    import psutil

    with tempfile.TemporaryDirectory(prefix="sshd-", dir="/tmp") as name, contextlib.ExitStack() as stack:
        _write_files(top := Path(name), profile)

        def start(*command):
            process = subprocess.Popen(command, env={"PATH": "/usr/sbin:/usr/bin:/bin"}, stdin=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return psutil.Process(process.pid)

        own = "" if beside_cluster else f"mount -t tmpfs none {top}/homes; hostname gpubox"
        boot = _BOOT.format(top=top, hidden=hidden, own_homes=own, users=" ".join(SHELLS), sshd=SSHD)
        laptop = start("unshare", "--net", "sleep", "infinity")
        network = [] if beside_cluster else ["--net"]
        outer = start("unshare", *network, "--uts", "--pid", "--mount-proc", "--kill-child", "bash", "-c", boot)
        until(lambda: laptop.name() == "sleep" and (top / "sshd.log").exists(), "the namespaces")
        host = SshHost(top, laptop.pid, init := outer.children()[0].pid)
        stack.callback(host.hang_up)
        on_laptop = ["nsenter", f"--net=/proc/{laptop.pid}/ns/net"]
        _run(*on_laptop, "ip", "link", "add", "to-host", "type", "veth", "peer", "name", "to-laptop", "netns", init)
        _run(*on_laptop, "sh", "-c", f"ip addr add {LAPTOP}/24 dev to-host && ip link set to-host up")
        host.run("ip link set lo up && ip link set to-laptop up")
        host.mend()
        # The shared connection outlives a test, which may leave no process of its home.
        command = f'exec env -u PACECAR_HOME {" ".join(on_laptop)} {shutil.which("ssh")} "$@"'
        (top / "bin/ssh").write_text(f"#!/bin/sh\n{command}\n")
        (top / "bin/ssh").chmod(0o755)
        until(lambda: "Server listening" in (top / "sshd.log").read_text(), "sshd")
        yield host
