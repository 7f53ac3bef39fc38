"""Parts that every unit uses: streams, RAM, queues and replication."""
