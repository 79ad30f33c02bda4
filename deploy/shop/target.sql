-- Names are shorter here than at the source, so that you can make an exception.
CREATE TABLE customers (id integer PRIMARY KEY, name varchar(20) NOT NULL);
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES customers,
    total numeric(10, 2) NOT NULL,
    status text NOT NULL
);
