"""The versions of what users store. A later release opens every earlier one."""

RESULT_SCHEMA = 1
TRIGGER_VERSION = 1
GUARD_VERSION = 2
SETTINGS_VERSION = 1  # bdaudit.toml with its waivers, and manifests
TRUTH_VERSION = 1
