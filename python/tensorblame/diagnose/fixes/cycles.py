"""Fixes for objects that only keep each other alive."""

import ast

from tensorblame.analysis.code.statements import Statement, Write
from tensorblame.analysis.code.syntax import is_plain, last_name, may_enable
from tensorblame.analysis.holders.stores import only
from tensorblame.diagnose.fixes.case import Advice, Case, Place
from tensorblame.model.remedies import Remedy
from tensorblame.model.scan import EdgeKind


def _closing_write(case: Case) -> Write | None:
    """The one assignment of an attribute of the cycle."""
    names = {hop.text for hop in case.holder.cycle[1:] if hop.via is EdgeKind.ATTRIBUTE}
    writes = [
        write
        for name in names
        for write in case.program.writes_to((".", name))
        if not (is_plain(write.value) or isinstance(write.value, ast.List | ast.Dict))
    ]
    return only(writes)


def _pack_hook(case: Case) -> tuple[Remedy, Place]:
    call = case.one_of(case.program.calls_of("saved_tensors_hooks"))
    hook = call.node.args[0] if call and call.node.args else None
    function = only(case.program.functions_named((hook and last_name(hook)) or ""))
    result = only(function.results) if function else None
    returned = result[1] if result else hook.body if isinstance(hook, ast.Lambda) else None
    name = case.quote(returned) if isinstance(returned, ast.Name) else None
    remedy = Remedy("detach-in-pack-hook", code=f"{name or 'tensor'}.detach()")
    return remedy, result[0] if result else call


def _is_flat_parameter(case: Case) -> bool:
    """Such a model has many cycles, and the one that the scan shows may be harmless."""
    shares = (share for share in case.holder.path.leaf.shares if share.site >= 0)
    frames = (at for share in shares for at in case.trace.sites[share.site].frames())
    is_named = any(hop.text == "_flat_param" for hop in (*case.hops, *case.holder.cycle))
    return is_named or any(at.file.endswith("/fsdp/_flat_param.py") for at in frames)


def _remedy(case: Case) -> tuple[Remedy, Place]:
    cycle = case.holder.cycle
    names, has_node = {hop.text for hop in cycle}, any(hop.role == "node" for hop in cycle)
    if "grad" in names and has_node:
        calls = [c for c in case.program.calls_of("backward") if may_enable(c.node, "create_graph")]
        call = case.one_of(calls)
        return Remedy("use-autograd-grad"), call
    if any(name.startswith("_saved_") for name in names):
        return _pack_hook(case)
    if _is_flat_parameter(case):
        return Remedy("free-fsdp-storage", code="tensor.untyped_storage().resize_(0)"), None
    if case.holder.is_cycle_through_view and not has_node:
        return Remedy("break-view-cycle"), _closing_write(case)
    if table := next((name for name in names if name.endswith("_hooks")), None):
        call = case.one_of(case.program.calls_of(*registrars(table)))
        return Remedy("break-hook-cycle"), call
    if any(hop.role == "exception" for hop in cycle):
        return Remedy("break-error-cycle"), None
    if "__closure__" in names and cycle[0].role == "function":
        remedy = Remedy("break-closure-cycle", cycle[0].text, code=f"{cycle[0].text} = None")
        function = only(case.program.functions_named(cycle[0].text))
        if function and function.node and function.parent:
            return remedy, Statement(function.parent, function.node, (), ())
        return remedy, None
    write = _closing_write(case)
    if has_node:
        saved = case.quote(write.value) if write else None
        remedy = Remedy("save-for-backward", code=f"ctx.save_for_backward({saved or ''})")
        return remedy, write
    return Remedy("break-cycle"), write


def registrars(table: str) -> tuple[str, ...]:
    """The methods that add to a table such as `_forward_hooks`."""
    others = {
        "_backward_hooks": ("register_hook", "register_full_backward_hook"),
        "_backward_pre_hooks": ("register_full_backward_pre_hook",),
    }
    method = table.replace("_global_", "_module_").removesuffix("s")
    return f"register{method}", *others.get(table, ())


def cycle(case: Case) -> Advice | None:
    if not case.holder.cycle:
        return None
    remedy, place = _remedy(case)
    return Advice("cycle", (remedy,), case.line_of(place))
