"""Who is recording. A process has one recording at a time, and every start goes through here."""

import atexit
import contextlib
import os
import sys
import threading
from enum import Enum
from functools import partial
from types import TracebackType

from tensorblame.errors import NestingError, TensorblameError, say
from tensorblame.record.detail import Detail
from tensorblame.record.failure import ThreadErrorHook, out_of_memory_message
from tensorblame.record.family import Family
from tensorblame.record.recording import Recording
from tensorblame.record.silent import SilentRecording
from tensorblame.report import Report
from tensorblame.session import children
from tensorblame.session.conclude import stop_and_print
from tensorblame.session.exits import before_os_exit
from tensorblame.session.follower import Follower, joined_family, tell_parent


class Owner(Enum):
    """What starts a recording, by the name that the user knows.

    PARENT, or else POSTMORTEM, fills the gaps between the others, and gives way to any of them in
    silence. So does ATTACH, of which the program knows nothing. STEP and CALLBACK print their
    reports and give way to those in _REPLACE_STEP. No other gives way.
    """

    PARENT = "the recording of a parent process"
    POSTMORTEM = "install_postmortem()"
    STEP = "@step"
    CALLBACK = "MemoryCallback"
    PROFILE = "profile()"
    ASSERT_NO_LEAK = "assert_no_leak()"
    ASSERT_MAX_PEAK = "assert_max_peak()"
    MAGIC = "%%tensorblame"
    RUN = "`tensorblame run`"
    DOCTOR = "tensorblame doctor"
    ATTACH = "`tensorblame attach`"


_REPLACE_STEP = (Owner.PROFILE, Owner.ASSERT_NO_LEAK, Owner.ASSERT_MAX_PEAK)
_FILL_GAPS = (Owner.PARENT, Owner.POSTMORTEM)
_REPORTED = "_tensorblame_reported"  # an attribute of errors


def _discard(recording: Recording) -> None:
    """Stop it. A failure to read its trace must not reach the program, as nobody needs that."""
    with contextlib.suppress(Exception):
        recording.stop()


def _last_error() -> BaseException | None:
    """An interactive shell also leaves an error there, which the program has long outlived."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


class Session:
    """Any thread may call its methods. The process's only instance is `session`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # to change _latest; a finalizer may end a block under it
        self._latest: tuple[Owner, Recording] | None = None  # it may have stopped since
        self._reservations: set[Owner] = set()
        self._postmortem_requests: set[Owner] = set()
        self._step_has_tried = False  # a fork inherits it, so a worker starts no second recording
        self.follower = Follower(lambda: self.current, partial(self._try_to_start, Owner.PARENT))
        self._tidying = contextlib.ExitStack()  # for when _latest is released

    @property
    def current(self) -> Recording | None:
        return self.recording_of(*Owner)

    def recording_of(self, *owners: Owner) -> Recording | None:
        """The current recording, if one of these owns it."""
        latest = self._latest
        return latest[1] if latest and latest[0] in owners and latest[1].is_running else None

    def start(self, owner: Owner, recording: Recording) -> Recording:
        """Start `recording` in place of one that gives way, and return it.

        Raises NestingError if the current one does not, and TensorblameError for a bad path.
        """
        self._replace_step(owner)
        self.follower.stop_waiting()
        try:
            with self._lock:
                if silent := self.recording_of(*_FILL_GAPS, Owner.ATTACH):
                    _discard(silent)
                if self._latest and self.current:
                    raise NestingError(
                        f"{owner.value} cannot start while {self._latest[0].value} is recording. "
                        "Recordings do not nest: keep only one of the two."
                    )
                self._tidying.close()
                self._latest = owner, recording
                recording.start()
                if owner is not Owner.ATTACH:  # which must leave os._exit as it is
                    before_os_exit(self._on_os_exit)
                if recording.family:
                    self._tidying.callback(recording.family.close)
                    self._tidying.callback(children.invite(recording.family.ticket))
        except BaseException as error:
            if recording.family:
                recording.family.close()
            if isinstance(error, TensorblameError) and owner not in _FILL_GAPS:
                self._fill_gap()
            raise
        return recording

    def start_with_children(
        self, owner: Owner, path: str | None = None, detail: Detail | None = None
    ) -> Recording:
        """The same for a new recording, which also covers the processes that start in it."""
        detail, outer = detail or Detail(), joined_family()
        own = path or (outer.own_trace() if outer else None)
        family = Family.open(own, detail)
        recording = Recording(own, detail, is_default_path=not path, family=family)
        recording.file.is_quiet = not path
        if path:
            recording.file.on_named = tell_parent
        return self.start(owner, recording)

    def release(self, recording: Recording) -> None:
        """Stop `recording` if it still runs, and hand back to the post-mortem if that is wanted."""
        if recording.is_running:
            _discard(recording)
        with self._lock:
            if self._latest and self._latest[1] is recording:
                self._latest = None  # which frees its trace
                self._tidying.close()
        self._fill_gap()

    def finish(self, recording: Recording, error: BaseException | None) -> Report | None:
        """Print the report on `recording`, which `error` has ended, and release it."""
        try:
            report = stop_and_print(recording, error)
            # The next post-mortem did not see this error happen, and would misjudge it.
            if self._postmortem_requests and out_of_memory_message(error):
                vars(error)[_REPORTED] = True
            return report
        finally:
            self.release(recording)

    # @step

    def start_for_step(self) -> None:
        """Record until exit, unless another owner records or has reserved. It is tried once."""
        self.follower.on_use()
        is_free = self.current in (None, self.recording_of(Owner.POSTMORTEM, Owner.ATTACH))
        if self._step_has_tried or self._reservations or not is_free:
            return
        if self._try_to_start(Owner.STEP, Recording()):
            # Registered now, to run before the handlers that the program has registered so far.
            atexit.register(self._report_step_at_exit)
        self._step_has_tried = True

    def reserve(self, owner: Owner) -> None:
        """Keep @step from starting a recording, since `owner` is going to start its own."""
        self._replace_step(owner)
        self._reservations.add(owner)

    def cancel_reservation(self, owner: Owner) -> None:
        self._reservations.discard(owner)

    def _replace_step(self, owner: Owner) -> None:
        if owner in _REPLACE_STEP and (recording := self.recording_of(Owner.STEP, Owner.CALLBACK)):
            stop_and_print(recording, None)

    def _report_step_at_exit(self) -> None:
        if recording := self.recording_of(Owner.STEP):
            stop_and_print(recording, _last_error())

    # The post-mortem

    def install_postmortem(self) -> None:
        """Request it for good, and print it for errors that end the program or a thread."""
        if Owner.POSTMORTEM not in self._postmortem_requests:
            self._hook_errors()
        self.request_postmortem(Owner.POSTMORTEM)

    def request_postmortem(self, requester: Owner) -> None:
        """Record in silence whenever nothing else records, until all requests are cancelled."""
        self._postmortem_requests.add(requester)
        self._fill_gap()

    def cancel_postmortem(self, requester: Owner) -> None:
        self._postmortem_requests.discard(requester)
        if not self._postmortem_requests and (silent := self.recording_of(Owner.POSTMORTEM)):
            self.release(silent)

    def postmortem_for(self, error: BaseException | None) -> Recording | None:
        """The silent recording, if `error` says that memory ran out and has had no report yet."""
        silent = self.recording_of(Owner.POSTMORTEM)
        if not (error and silent and out_of_memory_message(error)):
            return None
        is_reported = any(_REPORTED in vars(part) for part in (error, error.__cause__) if part)
        return None if is_reported else silent

    def _fill_gap(self) -> None:
        if not self.current and "torch" in sys.modules:
            self.follower.follow()
        if self._postmortem_requests and not self.current:
            silent = SilentRecording(leaves_evidence=Owner.POSTMORTEM in self._postmortem_requests)
            if self._try_to_start(Owner.POSTMORTEM, silent):
                self._tidying.callback(silent.remove_trace)

    def _hook_errors(self) -> None:
        previous_hook = sys.excepthook

        def on_program_error(
            kind: type[BaseException], error: BaseException, traceback: TracebackType | None
        ) -> None:
            if silent := self.postmortem_for(error):
                stop_and_print(silent, error)
            previous_hook(kind, error, traceback)

        def on_thread_error(error: BaseException | None) -> None:
            if silent := self.postmortem_for(error):
                self.finish(silent, error)

        sys.excepthook = on_program_error
        ThreadErrorHook(on_thread_error)

    def _try_to_start(self, owner: Owner, recording: Recording) -> bool:
        """For owners that must not raise into the program."""
        try:
            self.start(owner, recording)
        except TensorblameError as error:
            if not isinstance(error, NestingError):  # which means that another thread came first
                say(f"tensorblame: {error}")
            return False
        return True

    # The process

    def after_fork_in_child(self) -> None:
        """The recording stays the parent's. Reservations and requests hold in both."""
        self._lock, self._tidying = threading.RLock(), contextlib.ExitStack()
        if self._latest:
            self._latest[1].abandon()
        self.follower.after_fork(has_hooks=bool(self._latest and self._latest[1].is_attached))

    def stop_at_exit(self) -> None:
        """No hook may read Python's frames once the interpreter is being torn down."""
        self.follower.end(_last_error())
        if recording := self.current:
            _discard(recording)
        self._tidying.close()

    def _on_os_exit(self, status: int) -> None:
        if recording := self.recording_of(Owner.PROFILE, Owner.STEP, Owner.CALLBACK):
            stop_and_print(recording, SystemExit(status))
        self.follower.end(SystemExit(status))
        self._tidying.close()


session = Session()
os.register_at_fork(after_in_child=session.after_fork_in_child)
atexit.register(session.stop_at_exit)
