-- A run's jobs and results, kept until its coordinator has all of them in the ledger.
create table evigate.runs (
    ticket     text primary key,
    suite      text not null,
    created_at timestamptz not null default now()
);

-- One run command's suite. Its id also names the River queue of its jobs.
create table evigate.offers (
    id      text primary key,
    ticket  text not null references evigate.runs on delete cascade,
    version text not null,
    file    text not null,
    hash    text not null,
    bundle  bytea not null,
    profile bytea, -- from the first worker to accept it; the others must match
    seen_at timestamptz not null default now()
);

-- Deleting a worker's row revokes its leases.
create table evigate.workers (
    id         text primary key,
    name       text not null,
    session    text not null, -- the application_name of its connections
    slots      integer not null,
    lost_after interval not null,
    draining   boolean not null default false,
    seen_at    timestamptz not null default now()
);

create table evigate.answers (
    offer   text references evigate.offers on delete cascade,
    worker  text references evigate.workers on delete cascade,
    refusal text,
    primary key (offer, worker)
);

-- queued becomes running or withdrawn, and running becomes done or lost. Those three are final.
-- Only a worker that has run nothing may change running back to queued.
create table evigate.executions (
    ticket      text references evigate.runs on delete cascade,
    name        text,
    work        bytea not null,
    state       text not null default 'queued' check (state in ('queued', 'running', 'done', 'lost', 'withdrawn')),
    cancelled   boolean not null default false,
    lease       text,
    worker      text,
    worker_name text not null default '',
    data        bytea, -- the checkpoint while it runs, and then the result
    primary key (ticket, name)
) with (fillfactor = 50);

create table evigate.lessons (
    ticket text references evigate.runs on delete cascade,
    number bigint generated always as identity,
    data   bytea not null,
    primary key (ticket, number)
);

-- This table is created last, and shows that the others exist.
create table evigate.format (format text not null, creator text not null);
