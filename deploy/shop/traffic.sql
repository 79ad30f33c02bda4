\set customer random(1, 100)
\set cents random(100, 50000)
UPDATE orders SET status = 'paid' WHERE customer_id = :customer AND status = 'new';
INSERT INTO orders (customer_id, total) VALUES (:customer, :cents / 100.0);
