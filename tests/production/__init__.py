"""libtile under threads, faults and long use, and the bundles of earlier releases."""
