"""The tests that every `Store` must pass."""

from flowengine.testing.store_contract.mail import MailContract
from flowengine.testing.store_contract.runs import RunContract


class StoreContract(RunContract, MailContract):
    """Subclass this as `TestMyStore`, with a pytest fixture `store` that gives an open, empty store."""
