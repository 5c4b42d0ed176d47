"""A server run as a child process, with its data and log in a temporary folder."""

import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support.waiting import eventually

HOST = "127.0.0.1"
START_SECONDS = 180
STOP_SECONDS = 30


def free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Server:
    """Runs inside a `with` block. `stop` and `start` there keep the port and the data."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.name = type(self).__name__
        self.port = free_port()
        self.address = f"{HOST}:{self.port}"
        self.account = {}
        self.process = None

    def prepare(self):
        """Fill the empty folder with what the first start needs."""
        raise NotImplementedError

    def command(self):
        raise NotImplementedError

    def answers(self):
        """Whether a client would be served now."""
        raise NotImplementedError

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"sidecar-{self.name.lower()}-"))
        self.log = self.folder / "server.log"
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Start unless running, and return once clients are served."""
        if not self.running():
            self.process = self._spawn(self.command())
        eventually(self._ready, START_SECONDS, interval=0.1)

    def stop(self):
        """Shut down in order, and return once the process is gone."""
        self._end(self.stop_signal)

    def kill(self):
        """End as a crash would."""
        self._end(signal.SIGKILL)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)

    def running(self):
        return self.process is not None and self.process.poll() is None

    def run(self, command):
        """Run a set-up command to its end, as the server's user."""
        self.process = self._spawn(command)
        if self.process.wait(START_SECONDS):
            raise self._failure()

    def _spawn(self, command):
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                **self.account,
            )

    def _ready(self):
        if not self.running():
            raise self._failure()
        return self.answers()

    def _failure(self):
        tail = self.log.read_text(errors="replace")[-3000:]
        return RuntimeError(f"{self.name} exited with status {self.process.returncode}:\n{tail}")

    def _end(self, signal_number):
        if not self.running():
            return
        self.process.send_signal(signal_number)
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
