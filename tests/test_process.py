"""Threads, signals, forks, memory, settings and the floating-point environment."""

import os
import platform
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import initfast
from initfast._engine import settings

from .support import CASES, PEAK, assert_same_bits, linux, run_python


@pytest.mark.parametrize("threads", [2, 3, 7, 64])
def test_thread_count_changes_nothing(threads):
    for case in CASES["normal"], CASES["far"]:
        assert_same_bits(case(9_000_001, rng=0, threads=threads), case(9_000_001, rng=0, threads=1))


def test_concurrent_calls():
    def draw(seed):
        return initfast.he_normal((700, 1000 + seed), rng=seed, threads=2).tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(draw, range(32))) == list(map(draw, range(32)))
        shared, twin = np.random.default_rng(0), np.random.default_rng(0)
        drawn = set(pool.map(initfast.Key, [shared] * 2000))
    assert drawn == {initfast.Key(twin) for _ in range(2000)}


def test_forked_children():
    lines = run_python("""
        import os, zlib, initfast
        def report():
            seeded, fresh = (initfast.normal(size=2**22, rng=rng, threads=4) for rng in (0, None))
            print(zlib.crc32(seeded), zlib.crc32(fresh), flush=True)
        report()
        for _ in range(2):
            if os.fork() == 0:
                report()
                os._exit(0)
            os.wait()
    """).splitlines()
    seeded, fresh = zip(*map(str.split, lines), strict=True)
    assert (len(set(seeded)), len(set(fresh))) == (1, 3)


@linux
def test_helpers_serve_many_fills_then_leave():
    output = run_python("""
        import os, time, initfast
        def threads():
            return set(os.listdir("/proc/self/task"))
        def helpers_of_a_fill():
            initfast.normal(size=2**22, rng=0, threads=4)
            return threads() - own
        own = threads()
        seen = [helpers_of_a_fill() for _ in range(20)]
        print(len(seen[0]), len(set().union(*seen)) < 20)
        while threads() - own:
            time.sleep(0.01)
        print(len(helpers_of_a_fill()))
    """)
    assert output.split() == ["3", "True", "3"]


def test_forks_while_another_thread_fills():
    output = run_python("""
        import os, threading, zlib, initfast
        def digest():
            return zlib.crc32(initfast.normal(size=2**18, rng=0, threads=3))
        def keep_filling():
            while len(statuses) < 40:
                seen.add(digest())
        expected, seen, statuses = digest(), set(), []
        filler = threading.Thread(target=keep_filling)
        filler.start()
        for _ in range(40):
            if os.fork() == 0:
                os._exit(digest() != expected)
            statuses.append(os.wait()[1])
        filler.join()
        print(seen == {expected}, any(statuses))
    """)
    assert output.split() == ["True", "False"]


def test_exit_while_a_daemon_thread_fills():
    output = run_python("""
        import sys, threading, time, numpy as np, initfast
        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)
        class Nested:  # a deep stack, as a finished thread's is given back only below its top
            def __init__(self, depth):
                if depth:
                    Nested(depth - 1)
                initfast.truncated_normal(out=out, bounds=(1, 5), rng=0, threads=2)
        out, sys.slow = np.zeros(2**31, np.float16), SlowExit()
        threading.Thread(target=Nested, args=[100], daemon=True).start()
        while not out[0]:
            time.sleep(0.001)
        print("leaving")
    """)
    assert output.strip() == "leaving"


def test_helpers_leave_signals_to_the_program():
    output = run_python(
        """
        import os, signal, initfast
        initfast.normal(size=2**22, rng=0, threads=4)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)
        print(signal.sigwait([signal.SIGTERM]).name)
        """,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert output.strip() == "SIGTERM"


@linux
def test_threads_that_cannot_start():
    output = run_python("""
        import resource, threading, zlib, initfast
        out = initfast.normal(size=2**23, rng=0, threads=1)
        expected = zlib.crc32(out)
        out[:] = 0
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**20,) * 2)  # no room for a stack
        try:
            threading.Thread().start()
        except RuntimeError:
            print(zlib.crc32(initfast.normal(out=out, rng=0, threads=4)) == expected)
    """)
    assert output.strip() == "True"


@pytest.mark.parametrize("threads", [1, 2])
def test_interrupt_stops_a_fill_part_way(threads):
    output = run_python(
        f"""
        import signal, numpy as np, initfast
        out = np.zeros(2**31, np.float16)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            initfast.truncated_normal(out=out, bounds=(1, 5), rng=0, threads={threads})
        except KeyboardInterrupt:
            print(out[0] > 0, out.reshape({threads}, -1)[:, 2**29 :: 2**20].any())
        """,
        env=os.environ | {"INITFAST_BACKEND": "portable"},
    )
    assert output.split() == ["True", "False"]


@linux
def test_scratch_does_not_grow_with_the_output():
    growth = run_python(
        """
        import initfast
        out = initfast.ones((2**14, 2**14), dtype="float16")
        initfast.Key(0)
        before = peak()
        initfast.truncated_normal(out=out, rng=0, threads=4)
        initfast.he_normal(out=out.T, rng=0, threads=4)
        initfast.sparse(out=out[:2048], sparsity=0.5, rng=0)
        print(peak() - before)
    """,
        PEAK,
    )
    assert int(growth) < 8 * 2**20


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="sets MXCSR")
@pytest.mark.parametrize(
    "bits", [0x2000, 0x4000, 0x6000, 0x8040], ids=["down", "up", "in", "flush"]
)
def test_callers_rounding_and_flushing_change_nothing(bits):
    program = """
        import ctypes, zlib, initfast
        libm, state = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
        libm.fegetenv(state)
        state[7] |= {bits}
        libm.fesetenv(state)
        for dtype in "float64", "float32", "float16":
            options = dict(size=(700, 1100), rng=0, dtype=dtype, threads=2)
            print(zlib.crc32(initfast.he_uniform(negative_slope=0.3, **options)))
            print(zlib.crc32(initfast.truncated_normal(0.1, 0.3, cut=(1, 3), **options)))
            print(zlib.crc32(initfast.sparse(sparsity=0.1, **options)))
        print(zlib.crc32(initfast.normal(0, 1e-40, 1000, rng=0)))
        libm.fegetenv(state)
        assert state[7] & 0xE040 == {bits}
    """
    assert run_python(program.format(bits=bits)) == run_python(program.format(bits=0))


def test_thread_settings_in_order_of_precedence(monkeypatch):
    monkeypatch.delenv("INITFAST_NUM_THREADS", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "5,2")
    assert initfast.get_num_threads() == 5
    monkeypatch.setenv("INITFAST_NUM_THREADS", "6")
    assert initfast.get_num_threads() == 6
    with threadpoolctl.threadpool_limits(3):
        assert initfast.get_num_threads() == 3
    assert initfast.get_num_threads() == 6
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert initfast.get_num_threads() == 6
    monkeypatch.setenv("INITFAST_NUM_THREADS", "4")  # neither block may have pinned the count
    assert initfast.get_num_threads() == 4
    initfast.set_num_threads(7)
    assert initfast.get_num_threads() == 7
    initfast.set_num_threads(None)
    monkeypatch.setenv("INITFAST_NUM_THREADS", "many")
    with pytest.raises(ValueError, match="INITFAST_NUM_THREADS"):
        initfast.get_num_threads()


@linux
def test_default_threads_follow_affinity():
    program = "import os, initfast; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
    assert run_python(program + "print(initfast.get_num_threads())", env={}).strip() == "1"


@pytest.mark.parametrize(
    ("membership", "files", "quota"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2.5),
        ("3:cpu,cpuacct:/gone", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, np.inf),
    ],
)
def test_cgroup_quota(tmp_path, membership, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert settings.cgroup_quota(tmp_path) == quota


def test_backend_from_the_environment():
    def chosen(name):
        command = [sys.executable, "-c", "import initfast; print(initfast.backend())"]
        environment = os.environ | {"INITFAST_BACKEND": name}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert chosen("portable").stdout.strip() == "portable"
    lacking = "neon" if platform.machine() == "x86_64" else "avx2"
    assert f"ValueError: INITFAST_BACKEND is '{lacking}'" in chosen(lacking).stderr


def test_bad_thread_count_in_the_environment_stops_the_import():
    with pytest.raises(AssertionError, match="ValueError: INITFAST_NUM_THREADS"):
        run_python("import initfast", env=os.environ | {"INITFAST_NUM_THREADS": "many"})


def test_import_brings_in_no_framework():
    modules = run_python("import sys, initfast; print(*sys.modules)").split()
    assert not {"torch", "jax", "cupy", "ml_dtypes", "scipy", "numpy.random"} & set(modules)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_the_gil_stays_off():
    assert run_python("import sys, initfast; print(sys._is_gil_enabled())").strip() == "False"


def test_threads_that_fill_and_empty_the_plan_cache():
    def draw(number):
        return initfast.normal(0, 1 + number % 3000, 5, rng=number % 300).tobytes()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(draw, range(20_000))) == list(map(draw, range(20_000)))


def test_demonstration():
    output = run_python("import runpy; runpy.run_module('initfast', run_name='__main__')")
    assert f"backend: {initfast.backend()}" in output
    assert output.count("NumPy  ") == 2


def test_import_beside_a_threadpoolctl_that_takes_no_controllers():
    prelude = "import threadpoolctl; del threadpoolctl.register; "
    assert run_python("import initfast; print(initfast.ones(1))", prelude).strip() == "[1.]"


@linux
def test_threads_when_torch_has_bound_the_main_one():
    output = run_python(
        """
        import os, time, torch, initfast
        own = set(os.listdir("/proc/self/task"))
        initfast.normal(size=2**24, rng=0, threads=2)
        (helper,) = set(os.listdir("/proc/self/task")) - own
        time.sleep(0.2)
        print(len(os.sched_getaffinity(0)), len(os.sched_getaffinity(int(helper))))
        print(initfast.get_num_threads())
    """,
        env={"OMP_PROC_BIND": "true"},
    )
    cpus = len(os.sched_getaffinity(0))
    assert list(map(int, output.split())) == [1, cpus, np.ceil(min(cpus, settings.cgroup_quota()))]


@linux
@pytest.mark.parametrize("allowed", ["0", "1"])
def test_huge_pages_are_asked_for_only_where_they_are_welcome(allowed, tmp_path):
    output = run_python(
        f"""
        import numpy as np, torch, initfast
        def advised():
            return open("/proc/self/smaps").read().count(" hg")
        mapped = np.memmap("{tmp_path}/file", np.float32, "w+", shape=(9, 2**21))
        before = advised()
        for row in mapped:
            initfast.normal(out=row), initfast.normal(out=torch.from_numpy(row))
        print(advised() - before, open("/proc/self/maps").read().count("{tmp_path}"))
        kept = initfast.normal(out=torch.empty(2**24))
        print(advised() > before)
    """,
        env=os.environ | {"NUMPY_MADVISE_HUGEPAGE": allowed},
    )
    has_huge_pages = os.path.exists("/sys/kernel/mm/transparent_hugepage")
    assert output.split() == ["0", "1", str(allowed == "1" and has_huge_pages)]


def test_a_signal_is_heard_within_a_stack_of_orthogonal_matrices():
    output = run_python("""
        import signal, initfast
        heard = []
        signal.signal(signal.SIGALRM, lambda _, frame: heard.append(frame.f_code.co_name))
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        layout = initfast.Layout(batch_axis=0, out_axis=1, in_axis=2)
        initfast.orthogonal((3000, 64, 64), layout=layout, rng=0)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(heard.count("_haar"))
    """)
    assert int(output) > 20


@linux
@pytest.mark.parametrize("order", ["C", "F"])
def test_many_threads_from_a_small_stack(order):
    least = 32768 if sys.version_info < (3, 14) else 65536  # that Python allows
    output = run_python(f"""
        import ctypes, threading, zlib, numpy as np, initfast
        def report(threads):
            out = np.zeros((2**12, 2**12), order="{order}")  # with the kernel of the largest frame
            initfast.truncated_normal(out=out, bounds=(3, 5), rng=0, threads=threads)
            print(zlib.crc32(out.ravel("K")))
        def report_and_measure():  # an overflow need not crash: it may jump the guard page
            report(255)
            libc, attributes = ctypes.CDLL(None), ctypes.create_string_buffer(256)
            start, size = ctypes.c_void_p(), ctypes.c_size_t()
            libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes)
            libc.pthread_attr_getstack(attributes, ctypes.byref(start), ctypes.byref(size))
            print(len(ctypes.string_at(start, size.value).lstrip(bytes(1))))
        report(2)  # first, since importing numpy.random takes nearly 32 KB of stack by itself
        for size, job in ({least}, lambda: report(255)), (2**20, report_and_measure):
            threading.stack_size(size)
            (thread := threading.Thread(target=job)).start()
            thread.join()
    """).split()
    assert output[0] == output[1] == output[2]
    assert int(output[3]) < 28 * 1024


@linux
def test_a_part_of_a_dirac_kernel_with_many_groups_costs_only_itself():
    output = run_python(
        """
        import numpy as np, initfast
        before = peak()
        part = initfast.dirac((2**27, 2, 1), groups=2**26, region=np.s_[2**20 + 1 : 2**20 + 5])
        print(*part.argmax(1).ravel(), part.sum(), peak() - before < 2**23)
    """,
        PEAK,
    )
    assert output.split() == ["1", "0", "1", "0", "4.0", "True"]
