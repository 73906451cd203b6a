/* Reads the parameters of a call in Qwen3.5's form, and gives them out as a JSON object:
 *
 *     <function=NAME>\n<parameter=KEY>\nVALUE\n</parameter>\n</function>
 *
 * Values have neither quotes nor escapes, so the schema decides their type, and what follows a
 * closing tag decides whether it is one. */
#ifndef SL_TEXT_XML_CALL_H
#define SL_TEXT_XML_CALL_H

#include "text/lookahead.h"
#include "text/pieces.h"
#include "text/tools.h"

/* Set `pieces`, and leave the rest zero. One reader serves call after call. */
typedef struct {
    sl_pieces *pieces;
    const json_t *function; /* NULL for a tool that was not declared */
    json_t *given;          /* the keys so far, as a set */
    sl_tool_memo memo;
    enum { SL_XML_BETWEEN, SL_XML_VALUE_START, SL_XML_VALUE, SL_XML_STRING, SL_XML_DONE } state;
    unsigned kinds;  /* that the value may have */
    sl_buffer value; /* held until its type is known */
} sl_xml_call;

/* For the text that follows <function=NAME>. */
void sl_xml_call_start(sl_xml_call *call, sl_string name, const json_t *function);
/* Reads on until `look` is starved, or the call has ended, which gives true. */
bool sl_xml_call_read(sl_xml_call *call, sl_lookahead *look, sl_string *text);
void sl_xml_call_release(sl_xml_call *call);

#endif
