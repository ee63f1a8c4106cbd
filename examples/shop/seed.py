"""Create the shop's database in the working directory."""

import sqlite3

sqlite3.connect("shop.db").executescript("""
    create table orders (id text primary key, total integer not null);
    create table refunds (order_id text not null, amount integer not null, idempotency_key text unique);
    insert into orders values ('A-1', 25), ('A-2', 140);
""")
