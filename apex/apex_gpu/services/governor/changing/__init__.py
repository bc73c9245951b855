"""The only code in APEX that changes a GPU's settings. A dry run never imports it."""
