"""Simulated dcgm-exporters, each on a loopback port of its own, and three targets that misbehave."""

import asyncio
import contextlib
import random
import threading
from collections import Counter
from functools import partial

GPUS = 8
DEVICE = (
    "SM_CLOCK MEM_CLOCK MEMORY_TEMP GPU_TEMP POWER_USAGE TOTAL_ENERGY_CONSUMPTION PCIE_REPLAY_COUNTER "
    "GPU_UTIL MEM_COPY_UTIL ENC_UTIL DEC_UTIL XID_ERRORS FB_FREE FB_USED FB_RESERVED NVLINK_BANDWIDTH_TOTAL "
    "VGPU_LICENSE_STATUS UNCORRECTABLE_REMAPPED_ROWS CORRECTABLE_REMAPPED_ROWS ROW_REMAP_FAILURE"
)
PROFILING = "GR_ENGINE_ACTIVE PIPE_TENSOR_ACTIVE DRAM_ACTIVE PCIE_TX_BYTES PCIE_RX_BYTES"
METRICS = [f"DCGM_FI_DEV_{name}" for name in DEVICE.split()] + [
    f"DCGM_FI_PROF_{name}" for name in PROFILING.split()
]
BAD = ("hanging", "endless", "garbled")
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain; version=0.0.4\r\n"


def template(node: int) -> bytes:
    """A page with a place for each value."""
    uuids = [f"GPU-{random.getrandbits(144):036x}" for _ in range(GPUS)]
    labels = [
        f'gpu="{gpu}",UUID="{uuid}",pci_bus_id="00000000:{83 + 17 * gpu:02X}:00.0",device="nvidia{gpu}",'
        f'modelName="NVIDIA H100 80GB HBM3",Hostname="gpu-node-{node:04}",DCGM_FI_DRIVER_VERSION="570.86.15",'
        f'container="trainer",namespace="team-{node % 20}",pod="run-{node // 16}-worker-{node % 16}"'
        for gpu, uuid in enumerate(uuids)
    ]
    return "".join(
        f"# HELP {metric} What {metric} measures.\n# TYPE {metric} gauge\n"
        + "".join(f"{metric}{{{own}}} %d\n" for own in labels)
        for metric in METRICS
    ).encode()


class Exporters:
    """They answer on a thread of their own, until the process ends."""

    def __init__(self, count: int) -> None:
        # Whole pages served, by the first word of the scraper's User-Agent.
        self.served: Counter[str] = Counter()
        self.loop = asyncio.new_event_loop()
        self.addresses = [self.listen(template(node)) for node in range(count)]
        self.bad_address = self.listen(b"")
        threading.Thread(target=self.loop.run_forever, daemon=True).start()

    def listen(self, page: bytes) -> str:
        server = self.loop.run_until_complete(
            asyncio.start_server(partial(self.answer, page), "127.0.0.1", 0)
        )
        return f"127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def answer(self, page: bytes, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError), contextlib.closing(writer):
            while True:
                request = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                if "/hanging" in request:
                    await reader.read()
                    return
                if "/endless" in request:
                    writer.write(HEAD + b"\r\n")
                    while True:
                        writer.write(b"again 1\n" * 8192)
                        await writer.drain()
                        await asyncio.sleep(0)
                body = (
                    page % tuple(random.randbytes(GPUS * len(METRICS))) if page else random.randbytes(1 << 16)
                )
                writer.write(HEAD + b"Content-Length: %d\r\n\r\n" % len(body) + body)
                self.served[request.split("user-agent: ")[1].split("/")[0]] += bool(page)
