"""A loopback link that can be made to go silent or drop."""

import socket
import struct
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, target_port):
        self._target = "127.0.0.1", target_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = []
        self.port = self._listener.getsockname()[1]
        self.carried = 0
        #: Bytes after which the connection in use fails, and how: "stall", "drop" or "reset". Each entry fires once.
        self.faults = []
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for link in (self._listener, *self._links):
            _hang_up(link)
            link.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                far = socket.create_connection(self._target)
                self._links += [near, far]
                stalled = threading.Event()
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(*ends, stalled), daemon=True).start()

    def _carry(self, source, sink, stalled):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and not stalled.is_set():
                self.carried += len(data)
                if self.faults and self.carried >= self.faults[0][0]:
                    if (fault := self.faults.pop(0)[1]) != "drop":
                        stalled.set()
                    if fault == "reset":
                        _reset(source, sink)
                    break
                sink.sendall(data)
        if not stalled.is_set():
            _hang_up(source)
            _hang_up(sink)


def _reset(*links):
    for link in links:
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        # This wakes the thread that reads it, and sends nothing. Closing then sends RST.
        link.shutdown(socket.SHUT_RD)
        link.close()


def _hang_up(link):
    with suppress(OSError):
        link.shutdown(socket.SHUT_RDWR)
