"""Choosing a build. Nothing here touches the network, the disk or the clock."""
