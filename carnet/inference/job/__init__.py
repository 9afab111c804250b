"""Captioning any number of pictures, as a job that can be killed, resumed and shared by devices.

`plan` lists the pictures and divides them into batches, `worker` captions batches, `ranks` deals
them to several workers, and `progress` keeps the results. Only the first rank lists and writes.

Kernels round differently in different batches, and samples draw from one stream a batch. So a
batch is a fixed stretch of the list, with a seed of its own: its captions are then the same
whichever rank makes them, and however often the job was stopped.
"""
