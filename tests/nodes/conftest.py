"""A real sshd and a real Slurm on loopback. Each node's GPUs are those of the stand-in driver, set by the server."""

import getpass
import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.running import A100, GTX_1080, wait_until

CARDS = {"gpu01": A100, "gpu02": A100, "gpu03": GTX_1080}


def program(name):
    path = shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin")
    if path is None and not os.environ.get("TESTS_NEED_CLUSTER"):
        pytest.skip(f"needs {name}")
    assert path, f"{name} is not installed"
    return path


#: Below the ephemeral ports, which an outgoing connection may take before the server starts. Each process has its own.
PORTS = count(10_000 + os.getpid() % 200 * 100)


def free_port():
    for port in PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def gpu_variables(card, library):
    values = {"NVML_GPUS": card, "NVML_DRIVER": "580.65.06", "NVML_CUDA": "13000", "SIMULATED_GPUS": "1"}
    return {**values, "LD_LIBRARY_PATH": str(library)}


@contextmanager
def daemon(folder, *command, **options):
    with (folder / "log").open("a") as log, subprocess.Popen(command, stdout=log, stderr=log, **options) as child:
        try:
            yield child
        finally:
            child.terminate()
            time.sleep(0.2)
            child.kill()


@pytest.fixture
def sshd(tmp_path, nvml_library, monkeypatch):
    """gpu01 to gpu03 answer, gpu04 refuses connections, and gpu05's driver is broken."""
    server, folder, port = program("sshd"), tmp_path / "ssh", free_port()
    folder.mkdir()
    for key in ("host", "user"):
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\nPidFile none\n"
        "StrictModes no\nUsePAM yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\nAcceptEnv *\n"
    )
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    nodes = {name: gpu_variables(card, nvml_library) for name, card in CARDS.items()}
    nodes["gpu05"] = {**nodes["gpu01"], "NVML_INIT": "18"}
    lines = [f"Host gpu04\nPort {free_port()}"]
    for name, variables in nodes.items():
        lines.append(f"Host {name}\nSetEnv " + " ".join(f'{key}="{value}"' for key, value in variables.items()))
    lines.append(f"Host *\nHostName 127.0.0.1\nPort {port}\nIdentityFile {folder}/user\nIdentitiesOnly yes")
    (folder / "config").write_text("\n".join([*lines, f"UserKnownHostsFile {folder}/known\nIdentityAgent none\n"]))
    monkeypatch.setenv("ENVGEN_SSH", f"ssh -F {folder}/config")
    with daemon(folder, server, "-D", "-e", "-f", folder / "sshd_config"):
        wait_until(lambda: listens(port))
        yield


@pytest.fixture(scope="module")
def slurm_conf(nvml_library):
    """The partition `gpu` has gpu01 to gpu03 and gpu04, which is down. A job sees a GPU only if it asks for one."""
    munged, controller, worker = map(program, ("munged", "slurmctld", "slurmd"))
    with ExitStack() as stack:
        # Short, because a socket's path is.
        folder, user = Path(stack.enter_context(TemporaryDirectory(prefix="slurm-"))), getpass.getuser()
        (folder / "key").write_bytes(os.urandom(64))
        (folder / "key").chmod(0o600)
        cases = [
            f"{name}) "
            + "; ".join(f"echo 'export {k}={v}'" for k, v in gpu_variables(card, nvml_library).items())
            + ";;"
            for name, card in CARDS.items()
        ]
        prolog = '#!/bin/sh\n[ -n "$SLURM_STEP_GPUS" ] || exit 0\ncase $SLURMD_NODENAME in\n{}\nesac\n'
        (folder / "prolog").write_text(prolog.format("\n".join(cases)))
        (folder / "prolog").chmod(0o755)
        (folder / "gres.conf").write_text("AutoDetect=off\nName=gpu File=/dev/null\n")
        lines = f"""ClusterName=test SlurmctldHost={socket.gethostname().partition(".")[0]}(127.0.0.1)
            SlurmctldPort={free_port()} SlurmUser={user} SlurmdUser={user} AuthInfo=socket={folder}/munge
            StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool-%n SlurmctldPidFile={folder}/ctld.pid
            SlurmdPidFile={folder}/%n.pid ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none
            SlurmdParameters=config_overrides SelectType=select/cons_tres GresTypes=gpu ReturnToService=1
            TaskProlog={folder}/prolog CommunicationParameters=NoCtldInAddrAny,NoInAddrAny MailProg=/bin/true""".split()
        # An idle node's job may be queued behind a busy node's, until the backfill scheduler starts it.
        lines.append("SchedulerParameters=bf_interval=1")
        for name in (*CARDS, "gpu04"):
            state = "UNKNOWN" if name in CARDS else "DOWN"
            lines.append(
                f"NodeName={name} NodeHostname=localhost NodeAddr=127.0.0.1 Port={free_port()} Gres=gpu:1 State={state}"
            )
        lines += ["PartitionName=gpu Nodes=gpu[01-04]", "PartitionName=a100 Nodes=gpu[01-02] Default=YES"]
        (folder / "slurm.conf").write_text("\n".join(lines) + "\n")
        variables = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
        files = [f"--{option}={folder}/{name}" for option, name in MUNGE_FILES.items()]
        stack.enter_context(daemon(folder, munged, "--foreground", "--force", *files))
        wait_until((folder / "munge").exists)
        stack.enter_context(daemon(folder, controller, "-D", "-i", env=variables))
        for name in CARDS:
            stack.enter_context(daemon(folder, worker, "-D", "-N", name, env=variables))
        idle = ["sinfo", "--noheader", "--partition=gpu", "--states=idle", "--responding", "--format=%D"]
        try:
            wait_until(lambda: subprocess.run(idle, env=variables, capture_output=True).stdout.strip() == b"3")
        except AssertionError:
            pytest.fail((folder / "log").read_text())
        yield folder / "slurm.conf"


MUNGE_FILES = {"socket": "munge", "key-file": "key", "pid-file": "munge.pid", "seed-file": "seed"}


@pytest.fixture
def slurm(slurm_conf, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_conf))
