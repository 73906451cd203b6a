/* A chat's messages. Clients send replies back with all that their library added to them, so a
 * member that holds no content and no setting, such as `name` or `annotations`, is passed over. */
#ifndef SL_SERVER_OPENAI_MESSAGES_H
#define SL_SERVER_OPENAI_MESSAGES_H

#include "server/openai/parameters.h"

sl_parameter_reader sl_read_messages;

#endif
