"""Forwards one loopback port to another in the background, for as long as a file exists."""

import contextlib
import os
import socket
import sys
import threading
import time

port, phone_port, marker = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
MAX_SECONDS = 600


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


def serve(client):
    """Like adb, this accepts a connection even if nothing listens on the phone, and then closes it."""
    with client, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", phone_port)) as phone:
        for end in (client, phone):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=copy, args=(client, phone), daemon=True).start()
        copy(phone, client)


listener = socket.create_server(("127.0.0.1", port))
listener.settimeout(0.2)
open(marker, "w").close()
child = os.fork()
if child:
    # The caller's process group is killed as soon as this returns.
    os.setpgid(child, child)
    sys.exit()
os.closerange(0, 3)
deadline = time.monotonic() + MAX_SECONDS
while os.path.exists(marker) and time.monotonic() < deadline:
    with contextlib.suppress(socket.timeout):
        threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()
