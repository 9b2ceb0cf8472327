"""A revision in the layout of the OpenRCA benchmark."""
