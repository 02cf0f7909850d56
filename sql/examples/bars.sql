-- One-minute bars of the trades that `deltabus feed` writes.
--
--   deltabus feed desk FILE
--   deltabus sql desk -f bars.sql
--   deltabus run desk
--
-- A trade's time is its block's commit time. A bar changes with each trade, until a trade comes that is
-- a minute past its end. Raise 'allowed_lateness' if the feed's partitions can drift further apart.
BEGIN APPLICATION bars WITH ('allowed_lateness' = '1 minute')

  -- The notice of a broken trade has no size, and nor has an auction that matched nothing.
  CREATE VIRTUAL STREAM virtual.public.prints AS
    SELECT t.instrument, i.symbol, t.price, t.size
    FROM trades t JOIN instruments i ON t.instrument = i.instrument
    WHERE t.size > 0;

  CREATE CHANGELOG bars AS
    SELECT instrument, symbol, window_start,
           first_value(price) AS open, max(price) AS high, min(price) AS low, last_value(price) AS close,
           sum(size) AS volume, round(sum(price * size) / sum(size), 6) AS vwap
    FROM TUMBLE(virtual.public.prints, SIZE 1 MINUTE)
    GROUP BY instrument, symbol, window_start;

END APPLICATION;
