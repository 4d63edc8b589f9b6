"""Readers and writers of video and sound, on PyAV."""
