"""Throwaway PostgreSQL and PgBouncer servers on loopback, for tests and benchmarks."""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """A program that runs in a temporary folder for the length of a `with` block."""

    stop_signal = signal.SIGTERM

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="flowengine-"))
        self.port = free_port()
        self.process = None
        # Neither program will run as root.
        self.account = {"user": "nobody", "cwd": self.folder} if os.geteuid() == 0 else {}
        try:
            if self.account:
                shutil.chown(self.folder, "nobody")
            self.set_up()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        import psycopg

        log = self.folder / "log"
        with log.open("a") as output:
            # In a session of its own, so that a signal which a test sends to its group misses it.
            self.process = subprocess.Popen(
                self.command(), stdout=output, stderr=output, start_new_session=True, **self.account
            )
        deadline = time.monotonic() + 60
        while psycopg.pq.PGconn.ping(self.url.encode()) != psycopg.pq.Ping.OK:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
            time.sleep(0.02)

    def stop(self):
        if self.process is not None:
            self.process.send_signal(self.stop_signal)
            self.process.wait()


class Postgres(Server):
    """Keywords are server settings. `stop` is as abrupt as a crash, and `start` recovers."""

    stop_signal = signal.SIGQUIT

    def __init__(self, **settings):
        self.settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **settings}

    @staticmethod
    def programs():
        debian = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))
        initdb = debian[-1] if debian else shutil.which("initdb")
        return Path(initdb).resolve().parent if initdb else None

    def set_up(self):
        password = secrets.token_hex(8)
        self.url = f"postgresql://postgres:{password}@127.0.0.1:{self.port}/postgres"
        (self.folder / "password").write_text(password)
        options = ["--username=postgres", "--auth=md5", "--encoding=UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [
                self.programs() / "initdb",
                *options,
                "--pwfile",
                self.folder / "password",
                self.folder / "data",
            ],
            check=True,
            stdout=subprocess.DEVNULL,
            **self.account,
        )

    def command(self):
        settings = [f"--{name}={value}" for name, value in self.settings.items()]
        return [self.programs() / "postgres", "-D", self.folder / "data", "-p", str(self.port), *settings]


class PgBouncer(Server):
    """Pools every database of a server in transaction mode, handing its connections round in turn."""

    def __init__(self, server_url):
        self.server_url = server_url

    @staticmethod
    def program():
        return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")

    def url_for(self, direct_url):
        url = urlsplit(direct_url)
        login = url.netloc.rpartition("@")[0]
        return url._replace(netloc=f"{login}@127.0.0.1:{self.port}", query="").geturl()

    def set_up(self):
        import psycopg

        self.url = self.url_for(self.server_url)
        with psycopg.connect(self.server_url) as connection:
            server = connection.info
            (self.folder / "users").write_text(f'"{server.user}" "{server.password}"\n')
            (self.folder / "pgbouncer.ini").write_text(
                f"[databases]\n* = host={server.host} port={server.port}\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
                f"auth_type = md5\nauth_file = {self.folder / 'users'}\n"
                "pool_mode = transaction\nserver_round_robin = 1\ndefault_pool_size = 4\n"
            )

    def command(self):
        return [self.program(), self.folder / "pgbouncer.ini"]
