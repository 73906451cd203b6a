/* The spellings of the tokens that give a chat its structure, and the tags of a call in XML, which
 * are ordinary text. */
#ifndef SL_TEXT_MARKERS_H
#define SL_TEXT_MARKERS_H

#define SL_TURN_START "<|im_start|>"
#define SL_TURN_END "<|im_end|>"
#define SL_THINK_START "<think>"
#define SL_THINK_END "</think>"
#define SL_CALL_START "<tool_call>"
#define SL_CALL_END "</tool_call>"
#define SL_RESULT_START "<tool_response>"
#define SL_RESULT_END "</tool_response>"

#define SL_FUNCTION_START "<function=" /* a name and '>' follow */
#define SL_FUNCTION_END "</function>"
#define SL_PARAMETER_START "<parameter=" /* likewise */
#define SL_PARAMETER_END "</parameter>"

#endif
