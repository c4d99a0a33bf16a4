"""C for the PTX instructions that touch memory, jump, or wait for other threads."""

import re

from .arithmetic import LOGIC, Arithmetic
from .operands import c_type, items
from .ptx import UnsupportedPTX

SPACES = ("generic", "global", "shared", "local", "const", "param")  # as in `enum space`
WAITING = ("bar", "barrier", "shfl", "vote")
# Threads take turns on one core, so neither caches nor memory order can change a result.
HINTS = (
    *("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "volatile", "weak", "relaxed", "acquire"),
    *("release", "acq_rel", "sc", "cta", "gl", "gpu", "sys", "uni", "aligned"),
)


class Effects(Arithmetic):
    def translate(self) -> str:
        self.unread = [
            word.removesuffix("::cta").removesuffix("::cluster")
            for word in self.unread
            if word not in HINTS and not word.startswith(("L1::", "L2::"))
        ]
        return super().translate()

    def pointer(self, operand: str, size: int, writes: bool) -> str:
        space = self.take(*SPACES) or "generic"
        base, offset = re.fullmatch(r"\[\s*([^\s+]+)\s*(?:\+\s*(\S+)\s*)?\]", operand).groups()
        address = f"{self.operands.read(base, 'u64')} + {self.operands.read(offset or '0', 'u64')}"
        access = f"{size}, {SPACES.index(space)}, {int(writes)}, {self.line}"
        return f"u8 *at = locate({address}, {access});"

    def emit_ld(self) -> str:
        self.take("v2", "v4")
        targets = items(self.arguments[0])
        return self.pointer(self.arguments[1], len(targets) * self.bits // 8, False) + "".join(
            self.operands.write(target, self.type, f"(({c_type(self.type)} *)at)[{i}]")
            for i, target in enumerate(targets)
        )

    emit_ldu = emit_ld

    def emit_st(self) -> str:
        self.take("v2", "v4")
        values = items(self.arguments[1])
        return self.pointer(self.arguments[0], len(values) * self.bits // 8, True) + "".join(
            f"(({c_type(self.type)} *)at)[{i}] = {self.operands.read(value, self.type)};"
            for i, value in enumerate(values)
        )

    def emit_atom(self) -> str:
        returns = self.name == "atom"
        kind, given, last = c_type(self.type), self.source(1 + returns), self.source(-1)
        updates = {word: f"old {sign} {given}" for word, sign in LOGIC.items()} | {
            "add": f"old + {given}",
            "min": f"old < {given} ? old : {given}",
            "max": f"old > {given} ? old : {given}",
            "inc": f"old >= {given} ? 0 : old + 1",
            "dec": f"old == 0 || old > {given} ? {given} : old - 1",
            "exch": given,
            "cas": f"old == {given} ? {last} : old",
        }
        if self.type == "f32" and "shared" not in self.unread:
            updates["add"] = f"flush(add_f32(flush(old), flush({given})))"
        if self.is_float and self.bits == 16:
            raise UnsupportedPTX("a 16-bit atomic")
        return (
            self.pointer(self.arguments[returns], self.bits // 8, True)
            + f"{kind} old = *({kind} *)at; *({kind} *)at = {updates[self.need(*updates)]};"
            + (self.result("old") if returns else "")
        )

    emit_red = emit_atom

    def emit_cvta(self) -> str:
        # The spaces do not overlap here, so an address is the same in its own and the generic one.
        self.take("to")
        self.need(*SPACES)
        return self.result(self.source(1))

    def emit_mapa(self) -> str:
        self.need("shared")
        return self.result(f"in_other_block({self.source(1)}, {self.source(2)}, {self.line})")

    def emit_membar(self) -> str:
        return ""

    emit_fence = emit_membar

    def emit_prefetch(self) -> str:
        self.need("global")
        self.need("L2")
        return ""

    def emit_bra(self) -> str:
        return f"return (const u64 *){self.operands.word(self.arguments[0])};"

    def emit_ret(self) -> str:
        return "return 0;"

    emit_exit = emit_ret

    def emit_trap(self) -> str:
        return f"trap({self.line});"

    def wait(self, group: str, *arguments: str) -> str:
        """Return to the scheduler, which repeats this step when the whole `group` has arrived."""
        arrive = f"wait_for_{group}({', '.join([*arguments, str(self.line)])});"
        leave = f"{arrive} thread->resume = words - 1; return 0;"
        return f"if (!thread->resume) {{{leave}}} thread->resume = 0;"

    def emit_bar(self) -> str:
        if self.take("cluster"):
            return self.wait("cluster") if self.need("arrive", "wait") == "wait" else ""
        if self.take("warp"):
            self.need("sync")
            return self.wait("warp", self.source(0, "u32"), "0")
        reduces = self.need("sync", "red") == "red"
        if len(self.arguments) != 1 + 2 * reduces or self.arguments[reduces] != "0":
            raise UnsupportedPTX("a barrier for part of a block")
        if not reduces:
            return self.wait("block", "0")
        results = {"popc": "block_ayes", "or": "block_ayes != 0", "and": "block_noes == 0"}
        waiting = self.wait("block", self.source(2, "pred"))
        return waiting + self.result(results[self.need(*results)])

    emit_barrier = emit_bar

    def emit_shfl(self) -> str:
        self.need("sync")
        modes = ("up", "down", "bfly", "idx")
        mode = modes.index(self.need(*modes))
        target, *in_range = items(self.arguments[0])
        return (
            self.wait("warp", self.source(4), self.source(1))
            + f"u64 got = shuffle({mode}, {self.source(2)}, {self.source(3)});"
            + self.operands.write(target, "b32", "got")
            + "".join(self.operands.write(flag, "pred", "got >> 32") for flag in in_range)
        )

    def emit_vote(self) -> str:
        self.need("sync")
        results = {"ballot": "ballot()", "any": "ballot() != 0", "all": "ballot() == thread->peers"}
        result = results[self.need(*results)] if set(self.unread) & set(results) else None
        # `.uni` was dropped with the hints, being one on branches.
        result = result or f"ballot() == 0 || {results['all']}"
        waiting = self.wait("warp", self.source(2, "u32"), self.source(1, "pred"))
        return waiting + self.result(result)

    def emit_activemask(self) -> str:
        # Legal, and the least a kernel may count on: each thread runs alone.
        return self.result("1u << thread->rank % 32")
