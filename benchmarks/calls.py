"""N calls that each print a line, on 2 workers. Usage: calls.py pacecar|executor|joblib|dask|ray N"""

import os
import sys


def work(x):
    print("call", x)
    return x * 2


def with_pacecar(inputs):
    import pacecar

    batch = pacecar.map(work, inputs, workers=2)
    results = batch.results()
    assert batch[-1].logs() == f"call {inputs[-1]}\n"
    return results


def with_executor(inputs):
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(2) as executor:
        return list(executor.map(work, inputs))


def with_joblib(inputs):
    from joblib import Parallel, delayed

    return Parallel(2)(delayed(work)(x) for x in inputs)


def with_dask(inputs):
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        return client.gather(client.map(work, inputs))


def with_ray(inputs):
    """On the test cluster, which is up and has its usage statistics off. Each of its two nodes then has one worker."""
    import ray

    ray.init(os.environ["RAY_ADDRESS"])
    remote = ray.remote(num_cpus=2)(work)
    return ray.get([remote.remote(x) for x in inputs])


if __name__ == "__main__":
    numbers = range(int(sys.argv[2]))
    assert globals()[f"with_{sys.argv[1]}"](numbers) == [x * 2 for x in numbers]
