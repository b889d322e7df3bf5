import asyncio
import gzip
import io
import os
import pty
import signal
import zlib
from contextlib import asynccontextmanager

import msgpack
import pytest
from paho.mqtt import publish as paho
from rich.console import Console

from tests.relay import relay_to
from tests.service import logged, until
from tests.support import TRACKERD, example, strict_json, trackerd
from tests.test_subscribe import TOPICS, event, posterior, publish, soon
from tracker.bus.address import Address
from tracker.cli.watch_table import Board
from tracker.ingest.captures import read_capture
from tracker.subscription import Results
from tracker.topics import Message

PIPE = asyncio.subprocess.PIPE
HOSTILE = "[red]\x1b]0;x\x07\n\u202e:ship:"


@asynccontextmanager
async def running(*arguments, stdout=PIPE, **more):
    process = await asyncio.create_subprocess_exec(*TRACKERD, *map(str, arguments), stdout=stdout, stderr=PIPE, **more)
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


def screen(board, width=120, height=30):
    console = Console(file=io.StringIO(), width=width, height=height)
    console.print(board)
    return console.file.getvalue()


async def test_watch_prints_strict_json_lines_in_a_pipe_and_ends_quietly_with_it(broker):
    fields = strict_json(posterior(HOSTILE).payload)
    await publish(
        broker, Message(TOPICS.posterior(HOSTILE), msgpack.packb(fields | {"loglik": -float("inf")}), 1, True)
    )
    async with running("watch", "test", "--broker", broker) as process:
        assert strict_json(await soon(process.stdout.readline())) == fields | {"loglik": None}
        await publish(broker, event(1, later=[1]))
        assert strict_json(await soon(process.stdout.readline())) == strict_json(event(1, later=[1]).payload)
        process.send_signal(signal.SIGINT)
        assert (await soon(process.communicate()), process.returncode) == ((b"", b""), 0)
    read, write = os.pipe()
    os.close(read)
    async with running("watch", "test", "--broker", broker, stdout=write) as process:
        os.close(write)
        assert (await soon(process.communicate()))[1] == b""


async def test_watch_hangs_up_on_a_server_that_never_answers_and_ctrl_c_ends_it_quietly():
    calls = []

    async def stay_silent(reader, writer):
        calls.append(reader)
        await reader.read()
        writer.close()

    async with await asyncio.start_server(stay_silent, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        async with running("watch", "test", "--broker", f"127.0.0.1:{port}") as process:
            await until(lambda: len(calls) == 2 and calls[0].at_eof(), 20)
            process.send_signal(signal.SIGINT)
            assert (await soon(process.communicate()), process.returncode) == ((b"", b""), 0)


async def test_watch_keeps_a_table_on_a_terminal_where_a_hostile_id_stays_text(broker):
    await publish(broker, posterior(HOSTILE, zone="[b]quay\x1b[2J"), TOPICS.status_message(online=True))
    ours, theirs = pty.openpty()
    shown, loop = bytearray(), asyncio.get_running_loop()
    loop.add_reader(ours, lambda: shown.extend(os.read(ours, 65536)))
    terminal = os.environ | {"TERM": "xterm", "COLUMNS": "140", "LINES": "30"}
    async with running("watch", "test", "--broker", broker, stdout=theirs, env=terminal) as process:
        await until(lambda: b"quay" in shown, 20)
        await publish(broker, event(1, HOSTILE, event="enter", zone="dock"))
        await until(lambda: b"enter dock" in shown, 20)
        process.terminate()
        assert await soon(process.wait()) == 0
    loop.remove_reader(ours)
    os.close(ours)
    os.close(theirs)
    assert all(text in shown for text in (rb"[red]\x1b]0;x\x07\n\u202e:ship:", rb"[b]quay\x1b[2J", b"online"))
    assert not any(code in shown for code in (b"\x07", b"\x1b]", b"\x1b[2J", "\u202e".encode()))


def test_the_table_fits_its_screen_and_drops_what_has_ended():
    board = Board(Results("test", None), Address("127.0.0.1", 1))
    mean = {"lat": 60.123456, "lon": -124.5, "speed": 3.0, "ax": 0.0, "ay": 0.0}
    for id in range(5000):
        more = {"mean": mean | {"course": 90.0} if id % 2 else mean, "probs": {"stopped": 0.25, "cruising": 0.75}}
        board.take(posterior(str(id), r95=12.3, existence=0.99, **more | ({"state": "stopped"} if id else {})))
    board.take(Message(TOPICS.posterior("1"), b""))
    board.take(Message(TOPICS.posterior("2"), b"junk"))
    lines = screen(board, 88, 12).splitlines()
    assert len(lines) <= 12
    assert "4,998 targets" in lines[0]
    assert [line.split()[0] for line in lines[2:5]] == ["0", "3", "4"]
    assert all(text in lines[2] for text in ("60.12346", "-124.50000", "12.3", "99%", "(cruising 75%)"))
    assert "stopped 25%" in lines[3]


@pytest.mark.parametrize("name", ["feed.jsonl", "feed.jsonl.gz"])
async def test_a_recording_survives_a_cut_and_ctrl_c_and_replays(mosquitto, tmp_path, command, name):
    broker, path = mosquitto.start(), tmp_path / name
    fixes = [Message("tracker/walk/obs/a", msgpack.packb({"t": t, "x": 0.5}), 1) for t in range(900)]

    def written():
        content = path.read_bytes() if path.exists() else b""
        return (zlib.decompressobj(31).decompress(content) if name.endswith("gz") else content).count(b"\n")

    await publish(broker, fixes[0]._replace(retain=True))
    async with (
        relay_to(broker) as relay,
        running("record", example("walk"), "--broker", relay.address, "-o", path) as process,
    ):
        await logged(process, "recording tracker/walk/obs/#")
        await until(lambda: written() == 1)
        relay.cut()
        await publish(broker, *fixes[1:99])
        relay.open = True
        await until(lambda: written() == 99)
        # The backlog comes with the handshake; one more shows that the connection is past that.
        await publish(broker, fixes[99])
        await until(lambda: written() == 100)
        # These are still on their way when the signal comes.
        process.send_signal(signal.SIGSTOP)
        paho.multiple(fixes[100:], broker.host, broker.port)
        process.send_signal(signal.SIGINT)
        process.send_signal(signal.SIGCONT)
        await logged(process, "recorded 900 messages")
        assert await soon(process.wait()) == 0
    text = (gzip.decompress if name.endswith("gz") else bytes)(path.read_bytes()).decode()
    captures = list(map(read_capture, text.splitlines()))
    assert [(each.payload, each.retained) for each in captures] == [(each.payload, each is fixes[0]) for each in fixes]
    assert command("replay", example("walk"), path).counts == {"started": 1, "applied": 899}


async def test_record_spares_an_earlier_file_and_names_what_is_wrong(mosquitto, tmp_path):
    broker, path = mosquitto.start(), tmp_path / "feed.jsonl"
    path.write_text("earlier")

    def record(*arguments):
        return trackerd("record", "--broker", broker, "--seconds", 0.5, *arguments)

    assert "exists; pass --force" in record("walk", "-o", path).stderr
    assert "--topic: expected a topic" in record("--topic", "a/#/b").stderr
    assert "nothing arrived on a/+" in record("--topic", "a/+", "-o", path, "--force").stderr
    assert path.read_text() == "earlier"
    await publish(broker, Message("a/b", b"1", 1, True))
    assert record("--topic", "a/+", "--topic", "a/#", "-o", path, "--force").returncode == 0
    assert [read_capture(line).topic for line in path.read_text().splitlines()] == ["a/b"]
    if os.access("/dev/full", os.W_OK):
        assert record("--topic", "a/#", "-o", "/dev/full", "--force").stderr.endswith("No space left on device\n")
