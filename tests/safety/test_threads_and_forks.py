"""Other threads and processes go on as they would, whatever a recording is doing."""

import pytest


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_loader_workers(launch_recorded, method):
    program = f"""
        if __name__ == "__main__":
            data = torch.utils.data.TensorDataset(torch.arange(14.0))
            loader = torch.utils.data.DataLoader(
                data, num_workers={1 + (method == "fork")}, multiprocessing_context={method!r}
            )
            train, kept = trainer(), []
            for (batch,) in loader:
                train()
                kept.append(batch.repeat(1 << 16))
            print(sum(tensor[0].item() for tensor in kept))
    """
    done = launch_recorded(program)
    assert done.stdout == "91.0\n"
    assert done.stderr.count("LEAK") == done.stderr.count("held by    kept[*]") == 1
    assert done.stderr.count("tensorblame:") == 1  # which names the trace


def test_a_child_forked_during_a_scan_collects_garbage_and_can_record(launch):
    program = """
        import weakref

        class Cycle:
            def __init__(self):
                self.me = self

        def as_child():
            first = weakref.ref(Cycle())
            others = [Cycle() for _ in range(50_000)]
            with tensorblame.profile() as run:
                trainer()()
            print(first() is None, run.report().steps, flush=True)
            os._exit(0)

        def fork():
            is_scanning.wait()
            child = os.fork() or as_child()
            has_forked.set()
            os.waitpid(child, 0)

        is_scanning, has_forked, parent = threading.Event(), threading.Event(), os.getpid()
        during_scans(lambda: os.getpid() == parent and (is_scanning.set(), has_forked.wait()))
        (thread := threading.Thread(target=fork)).start()
        with recording():
            pass
        thread.join()
    """
    assert launch(program).stdout == "True 1\n"


def test_threads_train_through_scans_starts_and_stops(launch):
    program = """
        import warnings
        from torch.utils.checkpoint import checkpoint

        warnings.simplefilter("ignore", FutureWarning)  # PyTorch 2.4 warns of its own code

        def gradient(model):
            model.zero_grad()
            batch = torch.ones(32, 64, requires_grad=True)
            hidden = checkpoint(model, batch, use_reentrant=True)
            hidden[1:].mul_(2)
            model(hidden).sum().backward()
            return model[0].weight.grad.sum().item()

        def work(model, expected):
            while not done.wait(0.01):
                results.append(gradient(model) == expected)

        models = [nn.Sequential(nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 64)) for _ in range(8)]
        threads = [threading.Thread(target=work, args=(m, gradient(m))) for m in models]
        done, results, scans = threading.Event(), [], []
        during_scans(lambda: scans.append(None))
        sys.setswitchinterval(1e-4)
        [thread.start() for thread in threads]
        while len(scans) < 8:
            with recording() as running:
                enough = len(results) + 40
                while len(results) < enough:
                    torch.ones(1000), time.sleep(0.01)
                running.snapshot()
            assert not running.stop().damage
        done.set()
        [thread.join() for thread in threads]
        print(set(results))
    """
    done = launch(program)
    assert (done.stdout, done.stderr) == ("{True}\n", "")


@pytest.mark.parametrize(
    ("doomed", "removal"),
    [("weight.grad", "weight.grad = None"), ("result.grad_fn._saved_self", "result.detach_()")],
)
def test_no_scan_reads_a_tensor_that_is_being_destroyed(launch, doomed, removal):
    """PyTorch still points to it then. Its last act is to be refused, which asks for a scan."""
    program = f"""
        class Refuser:
            def __del__(self):
                events.append("going")
                with contextlib.suppress(RuntimeError):
                    torch.empty(1 << 60, dtype=torch.uint8)
                events.append("gone")

        weight, events = torch.ones(1 << 16, requires_grad=True), []
        during_scans(lambda: events.append("scan"))
        with recording():
            weight.sum().backward()
            result = (weight + 1).sin()
            {doomed}.refuser = Refuser()
            {removal}
            torch.ones(1)
        print(*events)
    """
    assert launch(program).stdout == "going gone scan scan\n"


def test_no_scan_reads_a_saved_tensor_that_is_being_packed(launch):
    program = """
        def pack(tensor):
            events.append("packing")
            with contextlib.suppress(RuntimeError):
                torch.empty(1 << 60, dtype=torch.uint8)
            events.append("packed")
            return tensor * 2

        weight, events = torch.zeros(1 << 16, requires_grad=True), []
        during_scans(lambda: events.append("scan"))
        with recording():
            result = (weight + 1).square()
            result.grad_fn._raw_saved_self.register_hooks(pack, lambda tensor: tensor)
            result.sum().backward()
        print(*events, weight.grad[0].item())
    """
    assert launch(program).stdout == "packing packed scan scan 4.0\n"


def test_a_scan_waits_for_operations_and_holds_back_new_ones(launch):
    program = """
        def work():
            while not done.is_set():
                counter.add_(1)

        from tensorblame.record.torch_api.operations import tensors_at_rest

        def look():
            with tensors_at_rest(5):
                before = values[-1]
                time.sleep(0.2)
                is_still.append(bool(values[0] == values[-1] == before))

        counter, done, is_still = torch.zeros(1 << 22), threading.Event(), []
        values = counter.numpy()
        leave_out_heap_walks()
        with recording():
            (thread := threading.Thread(target=work)).start()
            for _ in range(3):
                time.sleep(0.05)
                tensorblame.extension.core.call_paused(lambda _: look())
            done.set(), thread.join()
        print(is_still, values[0] > 0)
    """
    assert launch(program).stdout == "[True, True, True] True\n"


def test_the_first_scan_waits_for_a_backward_pass_that_began_before_the_hooks(launch):
    program = """
        def linger(gradient):
            has_begun.set()
            time.sleep(1)
            order.append("backward")

        weight, has_begun, order = torch.ones(1, requires_grad=True), threading.Event(), []
        weight.register_hook(linger)
        tensorblame.record.attachment.adopt_cpu_tensors = lambda _: order.append("scan")
        threading.Thread(target=weight.sum().backward).start()
        has_begun.wait()
        with recording():
            print(*order)
    """
    assert launch(program).stdout == "backward scan\n"


def test_threads_that_stop_one_recording_together_close_no_other_file(launch):
    program = """
        from concurrent.futures import ThreadPoolExecutor

        def stop(_):
            barrier.wait()
            return running.stop().ended, open(__file__)

        barrier = threading.Barrier(4)
        with recording() as running, ThreadPoolExecutor(4) as pool:
            results = list(pool.map(stop, range(4)))
        print({(ended, file.read(6)) for ended, file in results})
    """
    assert launch(program).stdout == "{('finished', 'import')}\n"


# PyTorch itself may abort if Python ends a thread inside one of its calls. So these threads work
# until the last atexit handler, which comes after ours, and then wait with their frames in place.
DAEMONS = """
    import atexit

    def work():
        train, kept = trainer(), []
        while not is_late.wait(0.001):
            train()
            kept[:] = [torch.ones(1000)]
            is_working.set()
        parked.wait()
        time.sleep(1000)

    def park():
        time.sleep(0.1)
        is_late.set(), parked.wait()

    is_working, is_late, parked = threading.Event(), threading.Event(), threading.Barrier(4)
    atexit.register(park)
    atexit.unregister(stop_at_exit := session.stop_at_exit)
    atexit.register(stop_at_exit)
    {start}
    for _ in range(3):
        threading.Thread(target=work, daemon=True).start()
    is_working.wait()
"""


@pytest.mark.parametrize(
    ("start", "reports"), [("tensorblame.step(int)()", 1), ("tensorblame.install_postmortem()", 0)]
)
def test_daemon_threads_at_exit(launch, start, reports):
    done = launch(DAEMONS.format(start=start))
    assert done.stderr.count("tensors peak") == reports
    assert "Traceback" not in done.stderr and "tensorblame:" not in done.stderr


def test_the_program_can_end_during_a_daemon_threads_scan(launch):
    program = """
        from tensorblame.record.scan import heap

        class Late:
            def __del__(self, tensor=torch.ones(1), write=os.write):
                for _ in range(100):  # were each held up, they would outlast the test's patience
                    tensor + 1
                write(1, b"ended")

        is_scanning, sys.late = threading.Event(), Late()
        heap.take_census = lambda _: (is_scanning.set(), time.sleep(1000))
        threading.Thread(target=tensorblame.holders, daemon=True).start()
        is_scanning.wait()
    """
    assert launch(program).stdout == "ended"


def test_a_thousand_recordings_leave_nothing_behind(launch):
    """Each has its pauses and its report. The walks of the heap, at 0.1 s each, are left out."""
    program = """
        import atexit, psutil
        from torch.optim.optimizer import _global_optimizer_post_hooks as optimizer_hooks

        def state():
            while psutil.Process().num_threads() > threads:  # the last scan's is on its way out
                time.sleep(0.01)
            hooks = (
                *sys.meta_path, *optimizer_hooks.values(), sys.excepthook, threading.excepthook,
                torch.autograd.profiler._prepare_profiler, atexit._ncallbacks(),
            )
            files = os.listdir("/proc/self/fd")
            return hooks, files, threading.enumerate(), sys.getrecursionlimit()

        def memory():
            gc.collect()
            usage = psutil.Process().memory_info()
            return len(gc.get_objects()), usage.rss, usage.vms

        def record(times):
            for _ in range(times):
                with tensorblame.profile() as run:
                    train()
                assert run.report().steps == 1

        leave_out_heap_walks()
        tensorblame.record.journal.Journal.add_users_modules = lambda _: None
        (train := trainer())()
        threads = psutil.Process().num_threads()
        before = state()
        record(100)
        warm = memory()
        record(900)
        assert state() == before, (state(), before)
        print(*(now - then for now, then in zip(memory(), warm)))
    """
    objects, resident, virtual = map(int, launch(program).stdout.split())
    assert objects < 450
    assert resident < 2 << 20
    assert virtual < 300 << 20  # glibc may keep a few threads' stacks and arenas
