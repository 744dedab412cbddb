CREATE TEMPORARY TABLE orders AS
  SELECT n AS id, n % 7 AS customer, (n * 37 % 1000)::numeric / 10 AS price, md5(n::text) AS note,
         nullif(n % 5, 0) AS rating
  FROM generate_series(1, 2000) n;
SELECT customer, count(rating), sum(price), max(note) FROM orders GROUP BY customer ORDER BY 1;
SELECT count(*) FROM orders a JOIN orders b ON a.id = b.id + 1 WHERE a.note < b.note;
SELECT id, rank() OVER (ORDER BY price DESC, id) FROM orders WHERE note LIKE 'ab%' ORDER BY id;
SELECT CASE WHEN rating IS NULL THEN 'none' ELSE 'some' END, avg(sqrt(id))::numeric(9, 3)
  FROM orders GROUP BY 1 ORDER BY 1;

-- An error leaves compiled code by longjmp.
DO $$ BEGIN
  PERFORM sum(1 / (id - 1000)) FROM orders;
EXCEPTION WHEN division_by_zero THEN NULL;
END $$;

-- Inlining brings in PostgreSQL's own functions.
SET jit_inline_above_cost = 0;
SET jit_optimize_above_cost = 0;
SELECT sum(id * 2 + customer), bool_or(price > 99) FROM orders WHERE id % 3 = 1;
