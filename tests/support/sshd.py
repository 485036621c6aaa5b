"""A real OpenSSH server on loopback, with keys that last for one test."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

SSHD = "/usr/sbin/sshd"
_SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey "{folder}/host"
AuthorizedKeysFile "{folder}/user.pub"
PidFile "{folder}/pid"
AuthenticationMethods publickey
DisableForwarding yes
PermitUserRC no
StrictModes no
SetEnv {variables}
"""
_CLIENT = """\
HostName 127.0.0.1
Port {port}
IdentityFile "{folder}/user"
IdentitiesOnly yes
IdentityAgent none
UserKnownHostsFile "{folder}/known_hosts"
BatchMode yes
"""


@contextlib.contextmanager
def remote_host(folder, **variables):
    """Yields xdist's specification of a worker that runs in `folder`, which it makes."""
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
        )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = " ".join(f'"{name}={value}"' for name, value in variables.items())
    (folder / "server").write_text(_SERVER.format(port=port, folder=folder, variables=settings))
    (folder / "client").write_text(_CLIENT.format(port=port, folder=folder))
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    if os.geteuid() == 0:  # Root's sshd needs this folder, which only its service would make.
        Path("/run/sshd").mkdir(exist_ok=True)
    command = [SSHD, "-D", "-e", "-f", folder / "server"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            first_line = server.stderr.readline()
            assert "listening" in first_line, first_line
            where = f"python={sys.executable}//chdir={folder}"
            yield f"ssh={folder.name}//ssh_config={folder}/client//{where}"
        finally:
            server.kill()
