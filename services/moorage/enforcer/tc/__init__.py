"""The tc back end: HTB on each uplink and on an IFB beside it, and nftables to choose each packet's class."""
