"""Tests run side by side, and their servers must not meet."""

import socket

from support.programs import free_port, is_listening


def test_no_port_is_given_out_twice_and_each_can_be_served_on():
    # Of so many that were merely closed again, Linux repeats about twenty.
    ports = [free_port() for _ in range(500)]
    assert len(set(ports)) == len(ports)
    for port in ports:
        assert not is_listening(port)
        socket.create_server(("127.0.0.1", port)).close()
