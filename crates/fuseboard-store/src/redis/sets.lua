-- A command costs a script more than the change that it makes. So changes to sets are gathered by key, and
-- each key gets one command to add and one to remove. Whoever reads a set sends its changes first.

-- Lua passes fewer than 8,000 arguments.
local MOST_ARGUMENTS = 4000

local gathered = {}

-- By member: its score in a sorted set, true in a plain one, or false to take it out.
local function changes_to(key, is_plain)
  local changes = gathered[key] or {members = {}, is_plain = is_plain}
  gathered[key] = changes
  return changes.members
end

local function call_with(command, key, arguments)
  for first = 1, #arguments, MOST_ARGUMENTS do
    redis.call(command, key, unpack(arguments, first, math.min(#arguments, first + MOST_ARGUMENTS - 1)))
  end
end

local function send_changes(key)
  local changes, added, removed = gathered[key], {}, {}
  if not changes then return end
  for member, score in pairs(changes.members) do
    local list = score and added or removed
    if score and not changes.is_plain then list[#list + 1] = score end
    list[#list + 1], changes.members[member] = member, nil
  end
  call_with(changes.is_plain and 'SREM' or 'ZREM', key, removed)
  call_with(changes.is_plain and 'SADD' or 'ZADD', key, added)
end

local function send_all_changes()
  for key in pairs(gathered) do send_changes(key) end
end

