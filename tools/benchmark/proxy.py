"""An HTTP proxy on 127.0.0.1 that adds latency to each request, counts the traffic, and injects faults."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from typing import Literal, Self
from urllib.parse import urlsplit

Fault = Literal["500", "503", "403", "reset", "stall", "cut", "lost-response"]
"""`cut` ends a response one byte early. `lost-response` lets the server act, and closes the connection."""

PIPE_BYTES = 1 << 20


def read_head(reader: BufferedReader) -> list[bytes]:
    """Returns the lines of a request's or a response's head, with the empty one that ends it."""
    lines = [reader.readline()]
    while lines[-1].strip():
        lines.append(reader.readline())
    return lines


def get_content_length(head: list[bytes]) -> int:
    return next((int(line.split(b":")[1]) for line in head if line.lower().startswith(b"content-length:")), 0)


class Proxy:
    """`choose_fault` receives the index and the first line of each request."""

    def __init__(self, upstream: str, latency_seconds: float = 0) -> None:
        self.upstream = ("127.0.0.1", urlsplit(upstream).port or 80)
        self.latency_seconds = latency_seconds
        self.choose_fault: Callable[[int, str], Fault | None] = lambda _index, _line: None
        self.request_count = 0
        self.response_bytes = 0
        self.lock = threading.Lock()
        self.listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.endpoint = f"http://127.0.0.1:{self.listener.getsockname()[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self.accept_connections, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def accept_connections(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self.serve_connection, args=self.listener.accept()[:1], daemon=True).start()

    def serve_connection(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self.upstream) as server:
            for connection in (client, server):
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            relay = threading.Thread(target=self.relay_responses, args=(server, client), daemon=True)
            relay.start()
            try:
                with client.makefile("rb") as reader:
                    while self.forward_request(reader, client, server):
                        pass
            finally:
                server.shutdown(socket.SHUT_RDWR)
                relay.join()

    def forward_request(self, reader: BufferedReader, client: socket.socket, server: socket.socket) -> bool:
        """Returns whether the connection stays open."""
        head = read_head(reader)
        if not head[-1]:
            return False
        request = b"".join(head) + reader.read(get_content_length(head))
        with self.lock:
            fault = self.choose_fault(self.request_count, head[0].decode())
            self.request_count += 1
        time.sleep(self.latency_seconds)
        if fault is None:
            server.sendall(request)
        elif fault == "stall":
            reader.read()
        elif fault in ("cut", "lost-response"):
            with socket.create_connection(self.upstream) as other, other.makefile("rb") as response_reader:
                other.sendall(request)
                head = read_head(response_reader)
                body = response_reader.read(0 if request.startswith(b"HEAD") else get_content_length(head))
            client.sendall((b"".join(head) + body)[:-1] if fault == "cut" else b"")
        elif fault != "reset":
            client.sendall(f"HTTP/1.1 {fault} Injected\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
        return fault is None

    def relay_responses(self, server: socket.socket, client: socket.socket) -> None:
        """Moves bytes inside the kernel, so that the proxy does not limit a benchmark."""
        read_end, write_end = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        with suppress(OSError):
            while remaining_bytes := os.splice(server.fileno(), write_end, PIPE_BYTES):
                with self.lock:
                    self.response_bytes += remaining_bytes
                while remaining_bytes:
                    remaining_bytes -= os.splice(read_end, client.fileno(), remaining_bytes)
            client.shutdown(socket.SHUT_RDWR)
        os.close(read_end)
        os.close(write_end)
