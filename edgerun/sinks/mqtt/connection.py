"""One connection to a broker, run by its caller's thread. Nothing in it outlives it to be sent later."""

from __future__ import annotations

import contextlib
import json
import select
import socket
import struct
import time
from typing import Any, Callable

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from edgerun.result import RECORD_FORMAT
from edgerun.sinks.mqtt.broker import PASSWORD_VARIABLE, Broker

PATIENCE_S = 1.5  # for each answer
KEEPALIVE_S = 4  # the broker publishes the will after one and a half times this of silence
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_LOGIN_REFUSALS = ("Bad user name or password", "Not authorized")


class Refused(OSError):
    """The broker is there, but one of us does not accept the other. The settings are wrong."""


class _Client(Client):
    """paho pings only to keep a connection alive, and does not tell of the answer."""

    awaits_pong = False

    def ping(self) -> None:
        self.awaits_pong = True
        self._send_pingreq()

    def _handle_pingresp(self) -> MQTTErrorCode:
        self.awaits_pong = False
        return super()._handle_pingresp()


def _presence(status: str, **more: str) -> str:
    return json.dumps({"format": RECORD_FORMAT, "status": status, **more})


class Connection:
    """Its methods raise OSError, with a phrase that follows the broker's name. Then call `abandon`."""

    def __init__(self, broker: Broker, topic: str, client_id: str) -> None:
        self._broker, self._topic, self._status_topic = broker, topic, f"{topic}/status"
        self._client = client = _Client(CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False)
        client.connect_timeout = PATIENCE_S
        client.username_pw_set(broker.user, broker.password)
        client.will_set(self._status_topic, _presence("offline", reason="lost"), qos=1, retain=True)
        if broker.tls:
            client.tls_set_context(broker.tls)
        self._answers: list[Any] = []
        client.on_connect = lambda _client, _data, _flags, answer, _more: self._answers.append(answer)

    def open(self) -> None:
        self._connect()
        try:
            self._run_until(self._client.is_connected)
        except OSError:
            if self._answers and self._answers[0] != "Server unavailable":
                raise Refused(self._explain(str(self._answers[0]))) from None
            if self._client.socket() or self._answers:
                raise
            hint = "need cert_file" if self._broker.tls else "need mqtts://"
            raise OSError(f"closed the connection at once (does it {hint}?)") from None
        self._client.publish(self._status_topic, _presence("online"), retain=True)

    def confirm(self) -> None:
        """Return once the broker has read all that was sent, and so is reading now."""
        self._client.ping()
        self._run_until(lambda: not self._client.awaits_pong)

    def send(self, payload: bytes) -> None:
        """At most once: a result that is sent again is an old one."""
        self._client.publish(self._topic, payload)

    def close(self) -> None:
        self._client.publish(self._status_topic, _presence("offline", reason="stopped"), retain=True)
        self.confirm()
        self._client.disconnect()

    def abandon(self) -> None:
        """Discard what the kernel still holds, which a plain close would deliver when the network is back."""
        channel: Any = self._client.socket()
        if channel:
            with contextlib.suppress(OSError), channel:
                channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)

    def _connect(self) -> None:
        try:
            self._client.connect(self._broker.host, self._broker.port, KEEPALIVE_S)
            channel: Any = self._client.socket()
            if channel:
                channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            distrust = getattr(error, "verify_message", None)
            if distrust:
                raise Refused(
                    f"has a certificate that is not trusted ({distrust.rstrip('.')}). Give its authority's "
                    "as ?ca_file=PATH, use the host name that it is for, and check the clock"
                ) from None
            cause = getattr(error, "reason", None) or error.strerror or "timed out"
            raise OSError(f"cannot be reached{' with TLS' if self._broker.tls else ''} ({cause})") from None

    def _explain(self, answer: str) -> str:
        if answer not in _LOGIN_REFUSALS:
            return f"refused the connection ({answer}). Check client_id, and that it speaks MQTT 3.1.1"
        who = (
            f"the password of the user '{self._broker.user}'"
            if self._broker.password
            else "a login with no password"
        )
        return f"refused {who} ({answer}). Give the right one in ?password_file=PATH or {PASSWORD_VARIABLE}"

    def _run_until(self, done: Callable[[], bool]) -> None:
        client, give_up_s = self._client, time.monotonic() + PATIENCE_S
        while not done():
            channel: Any = client.socket()
            if not channel:
                raise OSError("closed the connection")
            if not (self._broker.tls and channel.pending()):
                poller = select.poll()
                poller.register(channel, select.POLLIN | (select.POLLOUT if client.want_write() else 0))
                left_ms = (give_up_s - time.monotonic()) * 1000
                if left_ms <= 0 or not poller.poll(left_ms):
                    raise OSError(f"has not answered for {PATIENCE_S:g} s")
            client.loop_read()
            if client.want_write():
                client.loop_write()
