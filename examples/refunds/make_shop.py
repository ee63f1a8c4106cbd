"""Create shop.db in the working directory: the initial state of each trial."""

import sqlite3

db = sqlite3.connect("shop.db")
db.execute("pragma synchronous = off")
db.execute("create table orders (id text primary key, price integer, opened integer)")
db.execute("create table refunds (order_id text, amount integer, key text unique)")
db.executemany(
    "insert into orders values (?, ?, ?)",
    [(f"A-{1000 + n}", 10 + 14 * n, n % 3 == 0) for n in range(1, 19)],
)
db.commit()
db.close()
