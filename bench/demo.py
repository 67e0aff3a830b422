"""./dev demo: compiles a softmax and a matmul for this machine's best device, checks them, and prints their speed."""

import os
import sys
import time

import numpy as np

import tilec
from bench import WORKLOADS, references, rows


def show(row: rows.Row, device: tilec.Device, dtype: str) -> bool:
    random = np.random.default_rng(0)
    shapes = [array for array in row.arrays if isinstance(array, tuple)]
    arrays = [tilec.array(random.standard_normal(shape, np.float32), device, dtype) for shape in shapes]
    launcher = getattr(tilec.load(WORKLOADS / f"{row.workload}.tile"), row.workload)

    start = time.perf_counter()
    result = launcher(*arrays).numpy()
    first_call = time.perf_counter() - start
    seconds = launcher.time(*arrays)

    expected = getattr(references, row.workload)(*(array.numpy(np.float64) for array in arrays))
    error = np.abs(result - expected).max() / np.abs(expected).max()
    is_right = bool(error < (1e-5 if dtype == "fp32" else 2e-3))
    moved = row.bytes_moved(result.itemsize)
    rate = f"{row.flops / seconds / 1e9:.0f} GFLOP/s" if row.flops else f"{moved / seconds / 1e9:.1f} GB/s"
    print(f"\n{row.workload} {row.label} {dtype}, from bench/workloads/{row.workload}.tile")
    print(f"  compiled and first called in {first_call * 1e3:.0f} ms")
    print(f"  {'matches' if is_right else 'DIFFERS FROM'} numpy: the largest error is {error:.1e} of the largest value")
    print(f"  {seconds * 1e3:.3f} ms a call, {rate}")
    return is_right


def main() -> int:
    os.environ["TILEC_CACHE"] = ""  # so that the time shown is the compiler's
    device = tilec.device("auto")
    print(f"device: {device.name} ({device.model}), running code for {device.target}")
    size, dtype = (4096, "fp16") if device.is_gpu else (1024, "fp32")
    verdicts = [show(row, device, dtype) for row in (rows.softmax(2 * size, 4096), rows.matmul(size, size, size))]
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
