"""Devices on other machines, through llama.cpp's RPC backend.

    llama.cpp → relay.py → link.py ── network ── listener.py → device_server.py → llama.cpp

llama.cpp's client aborts the process when it loses a connection, so it only talks to a relay.
llama.cpp's server takes one client and cannot be stopped, so each client gets a process of it.
"""
