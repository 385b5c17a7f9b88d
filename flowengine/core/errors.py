"""Errors, sorted by what the caller does next."""


class FlowError(Exception):
    """The root of every error that flowengine raises."""


class DefinitionError(FlowError):
    """A step, flow, workflow or tree is written wrongly: fix the code or the file."""


class NestedTooDeep(DefinitionError):
    """Steps nest past the limit, most likely without end."""


class JumpError(FlowError):
    """A step jumped to a name that is not ahead of it."""


class StepTimeout(FlowError, TimeoutError):
    """An attempt or a wait outlasted its `timeout`."""


class FlowBusy(FlowError):
    """The flow's own run is still going: wait for it, or pass data for an independent run."""


class RunNotFound(FlowError, LookupError):
    """The store has no run with that id."""


class RunConflict(FlowError):
    """The request contradicts the stored run, such as the same id with other data."""


class UnsavableValue(FlowError):
    """A value could not be stored so that it comes back the same."""


class CannotResume(FlowError):
    """Saved state does not fit today's code, or is damaged. The run is held, with this as its reason."""


class StoreError(FlowError):
    """The store cannot be used as it is: a wrong file, URL or privilege, or a newer format."""


class StoreUnavailable(StoreError):
    """The store failed in a way that may pass: locked, full, restarting or cut off."""
