-- The words of each piece, by its id. The text itself is not kept.
CREATE VIRTUAL TABLE words USING fts5(text, content = '', detail = none, columnsize = 0, tokenize = 'ascii');
-- Those whose words are still to be taken out.
CREATE TABLE deleted_pieces (piece INTEGER PRIMARY KEY);
