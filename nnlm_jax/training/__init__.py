"""The step, the updater that takes it on some devices, the loop around that, and what it saves."""
