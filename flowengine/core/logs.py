"""The few lines that are logged without being asked for: a failure is never silent."""

import sys


def log_error(message: str, exception: BaseException | None = None) -> None:
    """Logs through structlog if the application configured it, else `logging`, which defaults to stderr."""
    # Both are imported late: they would double the time that `import flowengine` takes.
    structlog = sys.modules.get("structlog")
    if structlog is not None and structlog.is_configured():
        structlog.get_logger("flowengine").error(message, exc_info=exception)
    else:
        import logging

        logging.getLogger("flowengine").error("%s", message, exc_info=exception)
