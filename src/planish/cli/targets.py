"""planish targets"""

from planish.base.errors import PlanishError


def command() -> None:
    """List what can run here, and how to install the rest."""
    from planish.targets import TARGETS, target_named

    for name in TARGETS:
        try:
            status = target_named(name).status()
        except PlanishError as error:
            status = f"unavailable: {error}"
        print(f"{name:10} {status}")
