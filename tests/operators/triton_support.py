"""A real tritonserver on 127.0.0.1, from nvidia-pytriton. benchmarks/ uses it too."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import time
import urllib.request
import venv
from pathlib import Path

import onnx
import psutil

TRITON_SITE = Path(sys.prefix) / "triton-site"
PATIENCE = 120


def import_clients():
    """Return tritonclient's modules by protocol."""
    # Last on the path, so that this process keeps its own NumPy.
    sys.path.append(str(TRITON_SITE))
    try:
        from tritonclient import grpc, http
    finally:
        sys.path.pop()
    return {"http": http, "grpc": grpc}


class Server:
    """A server's files in `folder`. Its Python looks in `sites`, then in this environment."""

    def __init__(self, folder, sites):
        self.folder = folder
        self.models = folder / "models"
        self.backends = folder / "backends"
        self.log = folder / "server.log"
        self.temporary = folder / "tmp"
        self.models.mkdir(parents=True)
        self.temporary.mkdir()

        # Triton's Python ignores PYTHONPATH, and takes the environment of the python3 on PATH.
        venv.create(folder / "venv", symlinks=True)
        (packages,) = folder.glob("venv/lib/*/site-packages")
        paths = [*sites, Path(onnx.__file__).parents[1]]
        (packages / "sites.pth").write_text("".join(f"{path}\n" for path in paths))

        self._home = TRITON_SITE / "pytriton/tritonserver"
        shutil.copytree(self._home / "backends", self.backends)
        stubs = self._home / "python_backend_stubs" / sysconfig.get_python_version()
        shutil.copy(stubs / "triton_python_backend_stub", self.backends / "python")
        install = [folder / "venv/bin/python", "-m", "amct_ops.graph_session.triton", self.backends]
        subprocess.run(install, check=True, capture_output=True)

    @contextlib.contextmanager
    def running(self, *options, libraries=(), env=None):
        """Run the server, which loads a model when a client asks it to."""
        self.ports = dict(zip(("http", "grpc"), _free_ports(2), strict=True))
        command = [
            self._home / "bin/tritonserver",
            f"--model-repository={self.models}",
            f"--backend-directory={self.backends}",
            "--model-control-mode=explicit",
            "--allow-metrics=false",
            *(f"--{protocol}-address=127.0.0.1" for protocol in self.ports),
            *(f"--{protocol}-port={port}" for protocol, port in self.ports.items()),
            *options,
        ]
        libpython = sysconfig.get_config_var("LIBDIR")
        libraries = [*libraries, TRITON_SITE / "nvidia_pytriton.libs", libpython]
        env = {
            "PATH": f"{self.folder}/venv/bin:{os.defpath}",
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            "TMPDIR": self.temporary,
            **(env or {}),
        }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=env, stdout=log, stderr=log
            )
        try:
            self._wait_until_live()
            yield self
        finally:
            self.process.terminate()
            try:
                self.process.wait(PATIENCE)
            finally:
                self.process.kill()

    def client(self, protocol="grpc"):
        address = f"127.0.0.1:{self.ports[protocol]}"
        return import_clients()[protocol].InferenceServerClient(address)

    def instances(self, model):
        """Return Triton's Python processes for a model."""
        found = []
        for child in psutil.Process(self.process.pid).children():
            with contextlib.suppress(psutil.NoSuchProcess):  # of a model that was just unloaded
                if f"/{model}/" in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def workers(self, model):
        """Return the processes that run a model, one for each slot."""
        return [worker for instance in self.instances(model) for worker in instance.children()]

    def _wait_until_live(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                direct.open(f"http://127.0.0.1:{self.ports['http']}/v2/health/live").close()
                return
            time.sleep(0.05)
        raise RuntimeError(f"tritonserver did not start:\n{self.log.read_text()}")


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [one.getsockname()[1] for one in sockets]


def request_inputs(protocol, arrays):
    """Return the arrays as a client of that protocol sends them."""
    module = import_clients()[protocol]
    inputs = []
    for name, array in arrays.items():
        tensor = module.InferInput(name, array.shape, _np_to_triton(array.dtype))
        tensor.set_data_from_numpy(array)
        inputs.append(tensor)
    return inputs


def _np_to_triton(dtype):
    return sys.modules["tritonclient.utils"].np_to_triton_dtype(dtype)
