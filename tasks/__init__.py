"""The built-in tasks. They install as `mdm.tasks`, and use only what a plug-in could."""
