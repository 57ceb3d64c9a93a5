"""Finding the browsers, and driving Debian's Firefox, which Playwright cannot: it speaks Marionette instead."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

_PATIENCE = 120  # seconds


def program(*names):
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {names[0]}")


@contextmanager
def firefox(profile):
    """Yields a function that sends one command, and returns its value."""
    (profile / "user.js").write_text('user_pref("marionette.port", 0);')  # any free one, which it writes to a file
    command = [program("firefox-esr", "firefox"), "--headless", "--marionette", "--offline", "--profile", profile]
    quiet, port, deadline = subprocess.DEVNULL, profile / "MarionetteActivePort", time.monotonic() + _PATIENCE
    with subprocess.Popen(command, env=os.environ | {"HOME": str(profile)}, stdout=quiet, stderr=quiet) as process:
        try:
            while not (port.exists() and port.read_text()):
                assert process.poll() is None and time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), _PATIENCE) as connection:
                stream = connection.makefile("rb")

                def send(name, **parameters):
                    message = json.dumps([0, 0, name, parameters])
                    connection.sendall(f"{len(message)}:{message}".encode())
                    _, _, error, answer = _received(stream)
                    assert not error, error
                    return answer.get("value")

                _received(stream)  # its greeting
                send("WebDriver:NewSession", capabilities={})
                yield send
        finally:
            process.terminate()


def _received(stream):
    """A message is its length, a colon, and JSON."""
    length = b""
    while (digit := stream.read(1)).isdigit():
        length += digit
    return json.loads(stream.read(int(length)))
