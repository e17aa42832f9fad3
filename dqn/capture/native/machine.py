"""Turns kernels into this processor's code, with the LLVM that Numba brings, and runs them."""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache, partial

import llvmlite.binding as llvm

from dqn.capture.native.loops import Kernel

# A table holds the address of a kernel and of its own table, then the next pair, then null.
_PLAY = """
br label %next
next:
%entry = phi ptr [%table, %start], [%following, %run]
%kernel = load ptr, ptr %entry
%finished = icmp eq ptr %kernel, null
br i1 %finished, label %end, label %run
run:
%second = getelementptr ptr, ptr %entry, i64 1
%following = getelementptr ptr, ptr %entry, i64 2
%arguments = load ptr, ptr %second
%status = call i32 %kernel(ptr %arguments)
%succeeded = icmp eq i32 %status, 0
br i1 %succeeded, label %next, label %end
end:
%result = phi i32 [0, %next], [%status, %run]
ret i32 %result
"""


class Machine:
    def __init__(self, processor: str, features: str) -> None:
        self.vector_bytes = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
        target = llvm.Target.from_triple(llvm.get_process_triple())
        self._target = target.create_target_machine(processor, features, opt=1, jit=True)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), self._target)
        self._addresses: dict[str, int] = {}  # by text: many operators come to the same kernel

    def compile(self, kernels: Sequence[Kernel]) -> None:
        texts = dict.fromkeys([_PLAY, *(kernel.text() for kernel in kernels)])
        new = [text for text in texts if text not in self._addresses]
        if not new:
            return
        names = {f"kernel{len(self._addresses) + n}": text for n, text in enumerate(new)}
        parts = list(set().union(*(kernel.declarations for kernel in kernels)))
        for name, text in names.items():
            parts.append(f"define i32 @{name}(ptr %table) nounwind {{\nstart:\n{text}\n}}")
        addresses = self.define("\n".join(parts), list(names))
        self._addresses.update(zip(new, addresses, strict=True))

    def define(self, text: str, names: Sequence[str]) -> list[int]:
        """Compiles a module, and returns the addresses of those of its functions."""
        module = llvm.parse_assembly(text)
        module.verify()
        # The kernels come vectorised, so the one pass that they need puts variables in registers.
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.run(module, llvm.create_pass_builder(self._target, llvm.PipelineTuningOptions(0)))
        self._engine.add_module(module)
        self._engine.finalize_object()
        return list(map(self._engine.get_function_address, names))

    def in_turn(self, kernels: Sequence[Kernel]) -> Callable[[], None]:
        """One call that runs all these compiled kernels."""
        tables = [_table([x.data_ptr() for x in kernel.tensors]) for kernel in kernels]
        entries = []
        for kernel, table in zip(kernels, tables, strict=True):
            entries += [self._addresses[kernel.text()], ctypes.addressof(table)]
        play = ctypes.CFUNCTYPE(ctypes.c_int)(self._addresses[_PLAY])
        in_use = self, tables, [kernel.tensors for kernel in kernels]
        return partial(_run, play, _table([*entries, 0]), in_use)


@cache
def this_machine() -> Machine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return Machine(llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


def _run(play: Callable[..., int], table: ctypes.Array, kept_alive: object) -> None:
    if play(table):
        raise IndexError("an index is out of range: capture=false shows where")


def _table(addresses: list[int]) -> ctypes.Array:
    return (ctypes.c_void_p * len(addresses))(*addresses)
