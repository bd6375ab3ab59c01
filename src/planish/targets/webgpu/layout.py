"""How a shader's uniform and bindings are laid out, which the renderer and the runtimes agree on."""

from planish.targets.gpu.commands import Shader

HEADER_WORDS = 2


def uniform_words(shader: Shader) -> int:
    return HEADER_WORDS + shader.arguments + len(shader.bindings)


def writable_bindings(shader: Shader) -> list[bool]:
    written = {binding for binding, writes in zip(shader.bindings, shader.writes) if writes}
    return [binding in written for binding in range(max(shader.bindings, default=-1) + 1)]
