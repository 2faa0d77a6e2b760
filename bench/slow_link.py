"""slow_link.py PORT TARGET SECONDS: carries connections on loopback, and holds everything back that long each way."""

import asyncio
import sys
from contextlib import suppress


async def carry(reader, writer, delay):
    loop, on_the_way = asyncio.get_running_loop(), asyncio.Queue(256)

    async def deliver():
        while True:
            due, data = await on_the_way.get()
            await asyncio.sleep(max(0, due - loop.time()))
            if not data:
                return
            writer.write(data)
            await writer.drain()

    async def collect():
        data = True
        while data:
            data = await reader.read(1 << 20)
            await on_the_way.put((loop.time() + delay, data))

    with suppress(OSError):
        await asyncio.gather(collect(), deliver())
    writer.close()


async def main(port, target, delay):
    async def connect(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", target, limit=1 << 20)
        await asyncio.gather(carry(near_reader, far_writer, delay), carry(far_reader, near_writer, delay))

    await (await asyncio.start_server(connect, "127.0.0.1", port, limit=1 << 20)).serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
